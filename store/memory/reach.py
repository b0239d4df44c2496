"""What the memory tools may read and change from one channel: no more than a context could show."""

from sqlalchemy import Connection

from store.db.directory import find_channel
from store.db.memory import facts as stored_facts
from store.db.memory import privacy
from store.db.search import hits
from store.memory import facts
from store.values import Fact, Message

_CHANNELS = 200  # of a person's own, the most recently active are searched


def channels(conn: Connection, bot: str, key: str, person: str | None) -> list[str]:
    channel = find_channel(conn, bot, key)
    if channel and person and privacy.is_private(conn, channel.id, person):
        return list({key, *privacy.own_channels(conn, bot, person, _CHANNELS)})
    return [key]


def message(conn: Connection, bot: str, key: str, seq: int) -> Message | None:
    channel = find_channel(conn, bot, key)
    found = hits.load(conn, [(channel.id, seq)], only_visible=True) if channel else {}
    return next((each for each in found.values() if each.role != "system"), None)


def remember(conn: Connection, bot: str, key: str, call_id: str | None, fact: Fact) -> bool:
    """False if the person's question has been erased meanwhile, so that nothing brings it back."""
    channel = find_channel(conn, bot, key, lock=True)
    if channel is None:
        return False
    if seq := stored_facts.question_of(conn, channel.id, fact.author_id, call_id):
        facts.store(conn, bot, fact, channel.id, seq)
    elif not channel.last_seq and privacy.is_private(conn, channel.id, fact.author_id):
        facts.store(conn, bot, fact, None, None)  # a new chat of their own
    else:
        return False
    return True


def forget_fact(conn: Connection, bot: str, key: str, person: str, fact_key: str) -> bool:
    """A group can neither remove a private fact nor find out whether there is one."""
    channel = find_channel(conn, bot, key)
    is_private = channel is not None and privacy.is_private(conn, channel.id, person)
    seen = facts.shown_in(stored_facts.read(conn, bot, person), channel and channel.id, is_private)
    is_seen = any(fact.key == fact_key for fact in seen)
    return is_seen and stored_facts.remove_one(conn, bot, person, fact_key)
