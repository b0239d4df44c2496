"""Pinning a message, so that every context shows it."""

from sqlalchemy import Connection

from store.db.messages import lookup
from store.db.rows import messages
from store.errors import InvalidInputError


def put(conn: Connection, bot: str, key: str, target: lookup.Target, pinned: bool) -> bool:
    """False if there is no such message, or if one to pin is hidden."""
    channel, row = lookup.locate(conn, bot, key, target, lock=True)
    if channel is None or row is None:
        return False
    if pinned and row.role == "system":
        raise InvalidInputError("A system message cannot be pinned. The latest one is always sent.")
    if pinned and (row.rewound or row.seq <= channel.reset_seq):
        return False
    this = messages.update().filter_by(channel_id=channel.id, seq=row.seq)
    conn.execute(this.values(pinned=pinned or None))
    return True
