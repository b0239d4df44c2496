"""From a bot and a key to the channel: finding, creating and locking it.

`history_keys` gives a channel its id, and every other statement binds that id. A process remembers
the ids that it has seen, but only as hints: the statement that uses one checks it.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import ColumnElement, Connection, bindparam, literal_column, select, true

from store.db.engine.statements import Statement, insert_many, upsert
from store.db.rows import channels, keys
from store.errors import UnavailableError

T = TypeVar("T")

_HINTS = 2_000
_ATTEMPTS = 100


class ChannelState(NamedTuple):
    """The columns of a channel's row that operations go by. `ChannelRow` explains them."""

    id: int
    key: str
    is_dm: bool | None
    guild_id: str | None
    last_seq: int
    total_tokens: int
    reset_seq: int
    indexed_seq: int
    terms_version: int
    ratios: str | None
    active_at: datetime
    rewound_seq: int | None
    version: int


STATE = select(*channels.c[ChannelState._fields])
_HAS_NAME = (channels.c.bot == bindparam("of_bot")) & (channels.c.key == bindparam("of_key"))
# Binds the parameters that `with_id` passes. IS TRUE keeps PostgreSQL to the index of ids, where
# it might otherwise pass through all of the bot's channels.
IS_CHANNEL = (channels.c.id == bindparam("channel")) & _HAS_NAME.is_(true())
_ID = Statement(
    select(keys.c.id).where(keys.c.bot == bindparam("of_bot"), keys.c.key == bindparam("of_key"))
)
_FIND = Statement(STATE.where(IS_CHANNEL))
# Taking the lock changes the version. So whatever is then done to the channel, a writer who had
# seen it before looks again.
_NEXT_VERSION = channels.update().values(version=channels.c.version + literal_column("1"))
_LOCK = Statement(_NEXT_VERSION.where(IS_CHANNEL).returning(*STATE.selected_columns))


def id_of(conn: Connection, bot: str, key: str) -> int | None:
    found: int | None = _ID.scalar(conn, {"of_bot": bot, "of_key": key})
    return found


def with_id(conn: Connection, bot: str, key: str, use: Callable[[dict[str, Any]], T]) -> T | None:
    """Call `use` with the parameters of `IS_CHANNEL`. It must give nothing if they match no row."""
    hints: dict[tuple[str, str], int] = conn.info.get("channel_ids", {})
    hint = hints.get((bot, key))
    if hint and (found := use({"channel": hint, "of_bot": bot, "of_key": key})):
        return found
    id = id_of(conn, bot, key)
    if id is None or id == hint:
        return None
    if len(hints) >= _HINTS:
        hints.clear()
    hints[bot, key] = id
    return use({"channel": id, "of_bot": bot, "of_key": key})


def find_channel(
    conn: Connection, bot: str, key: str, *, lock: bool = False
) -> ChannelState | None:
    statement = _LOCK if lock else _FIND
    rows = with_id(conn, bot, key, lambda channel: statement.rows(conn, channel))
    return ChannelState._make(rows[0]) if rows else None


def lock_channel(conn: Connection, bot: str, key: str) -> ChannelState:
    """Lock a channel, and create it first if it is new."""
    # A loop, because another process can create or erase the channel between two statements.
    for _ in range(_ATTEMPTS):
        if channel := find_channel(conn, bot, key, lock=True):
            return channel
        create_channels(conn, bot, [key])
    # On a cluster, a worker that failed as the channel was created gets its row within a minute.
    raise UnavailableError(
        "A channel's key has no row in history_channels. If that lasts, run: history-store check"
    )


def lock_channels(conn: Connection, bot: str, wanted: Sequence[str]) -> dict[str, ChannelState]:
    """As `lock_channel`, for many."""
    create_channels(conn, bot, wanted)
    found = find_channels(conn, bot, wanted, lock=True)
    return {key: found.get(key) or lock_channel(conn, bot, key) for key in wanted}


def create_channels(conn: Connection, bot: str, wanted: Sequence[str]) -> set[str]:
    """Create those of the channels that are new, in the order given, and give their keys."""
    known = _ids(conn, bot, wanted)  # to offer a known key again would use up an id
    if not (rows := [{"bot": bot, "key": key} for key in wanted if key not in known]):
        return set()
    insert = upsert(conn, keys).on_conflict_do_nothing().returning(keys.c.id, keys.c.key)
    made, now = conn.execute(insert, rows).all(), datetime.now(UTC)
    insert_many(
        conn, channels, [{"id": id, "bot": bot, "key": key, "active_at": now} for id, key in made]
    )
    return {key for _, key in made}


def find_channels(
    conn: Connection, bot: str, wanted: Iterable[str], *, lock: bool = False
) -> dict[str, ChannelState]:
    """Many channels in a few trips. Locks go in order of key, so two jobs cannot deadlock."""
    ids = _ids(conn, bot, wanted)
    if lock:
        # A statement for each, since a cluster cannot lock rows across shards in one.
        in_order = [{"channel": ids[key], "of_bot": bot, "of_key": key} for key in sorted(ids)]
        _LOCK.run_many(conn, in_order)
    query = STATE.where(channels.c.id.in_(ids.values()))
    return {row.key: ChannelState._make(row) for row in conn.execute(query)}


def remove_channels(conn: Connection, ids: Sequence[int]) -> None:
    """The channels must be locked. Their ids are never used again."""
    conn.execute(channels.delete().where(channels.c.id.in_(ids)))
    conn.execute(keys.delete().where(keys.c.id.in_(ids)))


def by_bytes(conn: Connection, column: ColumnElement[Any]) -> ColumnElement[Any]:
    """Text in the order that Python sorts it. PostgreSQL would go by the server's locale."""
    return column.collate("C" if conn.dialect.name == "postgresql" else "BINARY")


def _ids(conn: Connection, bot: str, wanted: Iterable[str]) -> dict[str, int]:
    query = select(keys.c.key, keys.c.id).where(keys.c.bot == bot, keys.c.key.in_(wanted))
    return dict(conn.execute(query).all())
