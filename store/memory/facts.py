"""Facts about a person: their limits, and where they may be shown."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime

from sqlalchemy import Connection

from store import inputs
from store.db.memory import facts
from store.db.memory.facts import ListedFact
from store.db.messages import lookup
from store.errors import InvalidInputError
from store.values import Fact, Message

MAX_CHARACTERS = 1000
MAX_PER_PERSON = 200


def checked(author_id: object, text: object, key: object, everywhere: object) -> Fact:
    if not isinstance(text, str):
        raise InvalidInputError(f"text must be a str, not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise InvalidInputError(f"text is longer than the limit of {MAX_CHARACTERS:,} characters.")
    if not (text := inputs.clean(text).strip()):
        raise InvalidInputError("text is empty.")
    return Fact(
        inputs.identifier(author_id, "author_id"),
        # Every fact needs a key to be removed by. With this one, a repeat adds no second fact.
        inputs.optional_id(key, "key") or hashlib.sha256(text.encode()).hexdigest()[:8],
        text,
        datetime.now(UTC),
        everywhere=bool(inputs.flag(everywhere, "everywhere")),
    )


def remember(conn: Connection, bot: str, fact: Fact, source: Message | None) -> Fact | None:
    """None if the source has been removed."""
    if source is None:
        store(conn, bot, fact, None, None)
        return fact
    channel, row = lookup.locate(conn, bot, source.channel, source, lock=True)
    if channel is None or row is None:
        return None
    store(conn, bot, fact, channel.id, source.seq)
    return replace(fact, channel=source.channel)


def store(conn: Connection, bot: str, fact: Fact, channel_id: int | None, seq: int | None) -> None:
    """The source's channel must be locked, so that the source cannot be removed meanwhile."""
    keys = facts.lock_keys(conn, bot, fact.author_id)
    if fact.key not in keys and len(keys) >= MAX_PER_PERSON:
        raise InvalidInputError(
            f"This person has the limit of {MAX_PER_PERSON} facts. "
            "Replace one by its key, or remove one with forget_fact."
        )
    columns = {
        "bot": bot,
        "author_id": fact.author_id,
        "key": fact.key,
        "text": fact.text,
        "stored_at": fact.at,
        "everywhere": fact.everywhere,
        "source_channel_id": channel_id,
        "source_seq": seq,
    }
    facts.put(conn, columns, replaces=fact.key in keys)


def shown_in(
    known: Iterable[ListedFact], channel_id: int | None, is_private: bool
) -> list[ListedFact]:
    """Those that a channel may see. `is_private` is whether only the person reads it."""
    return [
        fact
        for fact in known
        if is_private or fact.everywhere or (channel_id and fact.source_channel_id == channel_id)
    ]


def key_suffix(channel: str) -> str:
    """Added to a key that a model chose here, if a fact that it cannot see has that key already."""
    return "@" + hashlib.sha256(channel.encode()).hexdigest()[:6]


def key_in(channel: str, key: str) -> str:
    """A key as a channel is shown it. The suffix would give away that there is a hidden fact."""
    return " ".join(key.partition(key_suffix(channel))[0].split())
