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
        keys = defaultdict(list)
        for bot, key in self.meant:
            keys[bot].append(key)
        found = or_(*((view.c.bot == bot) & view.c.person.in_(keys[bot]) for bot in keys))
        if self.all_have_ids:  # `author_id` has an index, and `person` has none
            found &= view.c.author_id.in_({key for _, key in self.meant})
        return found


def find(conn: Connection, bots: Collection[str], text: str) -> People:
    """Whoever has exactly this `person`, as in SQL. If nobody has, all who go by this name."""
    without_id = {bot for bot in bots if _is_key_without_id(conn, bot, text)}
    with_id = {bot for bot in bots if _is_id(conn, bot, text)}
    meant = [Person(bot, text) for bot in sorted(with_id | without_id)]
    if with_id and not without_id:
        return People(meant, [], all_have_ids=True)
    named = _called(conn, bots, text)
    if meant:
        return People(meant, sorted(named.keys() - meant))
    return People(sorted(named), [], all_have_ids=all(named.values()))


def _exists(conn: Connection, query: Select[Any]) -> bool:
    return conn.execute(query.limit(1)).first() is not None


def _is_id(conn: Connection, bot: str, key: str) -> bool:
    return any(
        _exists(
            conn, select(v.c.bot).where(v.c.bot == bot, v.c.author_id == key, v.c.person == key)
        )
        for v in (log, usage)
    )


def _is_key_without_id(conn: Connection, bot: str, key: str) -> bool:
    """A line with no id goes by its author's name, its channel's owner or its DM's key."""
    theirs = select(log.c.bot).where(
        log.c.bot == bot, _FROM_A_PERSON, log.c.author_id.is_(None), log.c.person == key
    )
    owned = select(conversations.c.channel).where(
        conversations.c.bot == bot, conversations.c.owner_id == key
    )
    # One query for each, so that each can use its index.
    places = log.c.author == key, log.c.channel.in_(owned), log.c.channel == key
    return any(_exists(conn, theirs.where(place)) for place in places)


def _called(conn: Connection, bots: Collection[str], name: str) -> dict[Person, bool]:
    """Those who have gone by this name, each with whether all their lines have an id.

    Case and accents do not matter. The databases cannot ignore them, so Python compares.
    """
    known = select(log.c.bot, log.c.person, log.c.author, log.c.author_id).distinct()
    # Every bot's, since reading straight through the log is quicker than channel by channel.
    everybody = conn.execute(known.where(_FROM_A_PERSON))
    rows = [row for row in everybody if row.bot in bots and row.person is not None]
    wanted = terms.fold(name.strip())
    without_id = {Person(bot, key) for bot, key, _, id in rows if id is None}
    return {
        Person(bot, key): (bot, key) not in without_id
        for bot, key, author, _ in rows
        if wanted in (terms.fold(each.strip()) for each in (key, author or key))
    }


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
