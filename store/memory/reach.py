"""What the memory tools may read and change from one channel: no more than a context could show."""

from dataclasses import replace

from sqlalchemy import Connection

from store.db.directory import ChannelState, find_channel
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
    seq = stored_facts.question_of(conn, channel.id, fact.author_id, call_id)
    # Only a new chat of their own may save a fact without a source.
    if not seq and (channel.last_seq or not privacy.is_private(conn, channel.id, fact.author_id)):
        return False
    taken = stored_facts.lock_keys(conn, bot, fact.author_id)
    stored_key = _stored_key(conn, bot, key, channel, fact.author_id, fact.key)
    if stored_key is None:  # so a group cannot replace a private fact
        stored_key = fact.key
        while stored_key in taken:
            stored_key += facts.key_suffix(key)
    facts.store(conn, bot, replace(fact, key=stored_key), channel.id if seq else None, seq)
    return True


def forget_fact(conn: Connection, bot: str, key: str, person: str, fact_key: str) -> bool:
    """A group can neither remove a private fact nor find out whether there is one."""
    stored_facts.lock_keys(conn, bot, person)  # or a private fact could take the key meanwhile
    stored_key = _stored_key(conn, bot, key, find_channel(conn, bot, key), person, fact_key)
    return stored_key is not None and stored_facts.remove_one(conn, bot, person, stored_key)


def _stored_key(
    conn: Connection, bot: str, key: str, channel: ChannelState | None, person: str, named: str
) -> str | None:
    """The key of the fact that a model has named, among those that its channel may see."""
    is_private = channel is not None and privacy.is_private(conn, channel.id, person)
    seen = facts.shown_in(stored_facts.read(conn, bot, person), channel and channel.id, is_private)
    wanted = facts.key_in(key, named)
    return next((fact.key for fact in seen if facts.key_in(key, fact.key) == wanted), None)
