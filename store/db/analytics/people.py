"""What a person is: one value of the views' column `person`, under one bot.

That value is their id, or their name if they were stored without an id. So two bots' people with
one id are two people, and so are two people with one name.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    TableClause,
    func,
    literal_column,
    or_,
    select,
)

from store.db.analytics.views import conversations, log, usage
from store.db.rows import messages
from store.search import terms

_FROM_A_PERSON = log.c.role == literal_column("'user'")  # as the index of names has it
_MOST_IDS = 1000  # more people's names are read in one pass over the log


class Person(NamedTuple):
    bot: str
    key: str


@dataclass(frozen=True)
class People:
    """Those whom a filter means. `namesakes` go by the same name, but are not meant."""

    meant: list[Person]
    namesakes: list[Person]
    all_have_ids: bool = False

    @property
    def everyone(self) -> list[Person]:
        return self.meant + self.namesakes

    def condition(self, view: TableClause) -> ColumnElement[bool]:
        """Picks their rows in `log` or `usage`."""
        if not self.meant:  # no bot has this name. Citus refuses a plain FALSE here.
            return view.c.bot == ""
        keys = _keys_by_bot(self.meant)
        found = or_(*((view.c.bot == bot) & view.c.person.in_(keys[bot]) for bot in keys))
        if self.all_have_ids:  # `author_id` has an index, and `person` has none
            found &= view.c.author_id.in_({key for _, key in self.meant})
        return found


def find(conn: Connection, bots: Collection[str], text: str) -> People:
    """Whoever has exactly this `person`, as in SQL. If nobody has, all who go by this name."""
    for key in dict.fromkeys((text, text.strip())):
        without_id = {bot for bot in bots if _wrote_without_id(conn, bot, [key])}
        with_id = {bot for bot in bots if _is_id(conn, bot, key)}
        meant = [Person(bot, key) for bot in sorted(with_id | without_id)]
        if without_id:
            return People(meant, sorted(_called(conn, bots, text) - set(meant)))
        if with_id:
            return People(meant, [], all_have_ids=True)
    named = sorted(_called(conn, bots, text))
    some_lack_ids = any(_wrote_without_id(conn, *each) for each in _keys_by_bot(named).items())
    return People(named, [], all_have_ids=not some_lack_ids)


def _keys_by_bot(people: Collection[Person]) -> dict[str, list[str]]:
    keys = defaultdict(list)
    for bot, key in people:
        keys[bot].append(key)
    return keys


def _exists(conn: Connection, query: Select[Any]) -> bool:
    return conn.execute(query.limit(1)).first() is not None


def _is_id(conn: Connection, bot: str, key: str) -> bool:
    has_it = People([Person(bot, key)], [], all_have_ids=True).condition
    return any(_exists(conn, select(view.c.bot).where(has_it(view))) for view in (log, usage))


def _wrote_without_id(conn: Connection, bot: str, keys: list[str]) -> bool:
    """A line with no id goes by its author's name, its channel's owner or its DM's key."""
    theirs = select(log.c.bot).where(
        log.c.bot == bot, _FROM_A_PERSON, log.c.author_id.is_(None), log.c.person.in_(keys)
    )
    owned = select(conversations.c.channel).where(
        conversations.c.bot == bot, conversations.c.owner_id.in_(keys)
    )
    # One query for each, so that each can use its index.
    places = log.c.author.in_(keys), log.c.channel.in_(owned), log.c.channel.in_(keys)
    return any(_exists(conn, theirs.where(place)) for place in places)


def _called(conn: Connection, bots: Collection[str], name: str) -> set[Person]:
    """Those who have gone by this name, in any case and with any accents.

    The databases cannot ignore those, so Python picks the spellings. The first query covers every
    bot, because reading straight through the log is quicker than going channel by channel.
    """
    wanted = terms.fold(name.strip())
    known = select(*messages.c["author", "author_id"]).where(messages.c.author != "").distinct()
    found = [(each, id) for each, id in conn.execute(known) if terms.fold(each.strip()) == wanted]
    named = select(log.c.bot, log.c.person).distinct()
    named = named.where(_FROM_A_PERSON, log.c.author.in_({each for each, _ in found}))
    # One query for each, so that each can use its index.
    kinds = log.c.author_id.in_({id for _, id in found if id}), log.c.author_id.is_(None)
    rows = [row for kind in kinds for row in conn.execute(named.where(kind))] if found else []
    return {Person(bot, key) for bot, key in rows if bot in bots}


def names(conn: Connection, people: Collection[Person]) -> dict[Person, str]:
    """The latest name of each of these people who has both an id and a name."""
    ids = {key for _, key in people}
    newest = log.c.sent_at.desc().nulls_last(), log.c.seq.desc()
    place = func.row_number().over(partition_by=(log.c.bot, log.c.author_id), order_by=newest)
    named = (
        select(log.c.bot, log.c.author_id, log.c.author, place.label("place"))
        .where(log.c.author_id.in_(ids) if len(ids) <= _MOST_IDS else log.c.author_id.is_not(None))
        .where(log.c.author.is_not(None))
        .subquery()
    )
    rows = conn.execute(select(*named.c["bot", "author_id", "author"]).where(named.c.place == 1))
    latest = {Person(bot, id): name for bot, id, name in rows}
    return {person: latest[person] for person in people if person in latest}
