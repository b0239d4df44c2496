"""Reading the messages that replies answer, however far back they are."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from store.db.messages.tail import KINDS, Stored
from store.db.rows import message_ids, messages
from store.values import Role

QUOTED_CHARACTERS = 120
_IDS_PER_QUERY = 500
_READ = 4 * QUOTED_CHARACTERS  # runs of white space will shrink

_QUOTED = select(
    message_ids.c.message_id,
    *messages.c["seq", "role", "author", "author_id"],
    func.substr(messages.c.text, 1, _READ),
).where(
    message_ids.c.channel_id == bindparam("channel"),
    message_ids.c.message_id.in_(bindparam("ids", expanding=True)),
    messages.c.channel_id == message_ids.c.channel_id,
    messages.c.seq == message_ids.c.seq,
    messages.c.rewound.is_(None),
    KINDS["said"],
)


class Quoted(NamedTuple):
    """A message that another one replies to. `text` is only its start."""

    seq: int
    role: Role
    author: str | None
    author_id: str | None
    text: str


def answered_by(
    conn: Connection,
    channel_id: int,
    reset_seq: int,
    replies: Iterable[Stored],
    max_chars: int | None,
) -> dict[str, Quoted]:
    """By platform id, the visible messages that these people's messages reply to."""
    wanted = list({m.reply_to for m, *_ in replies if m.reply_to and m.role == "user"})
    found = {}
    for start in range(0, len(wanted), _IDS_PER_QUERY):
        values = {"channel": channel_id, "ids": wanted[start : start + _IDS_PER_QUERY]}
        for id, *columns in conn.execute(_QUOTED, values):
            if (quoted := Quoted._make(columns)).seq > reset_seq:
                found[id] = quoted._replace(text=quoted.text[:max_chars])
    return found
