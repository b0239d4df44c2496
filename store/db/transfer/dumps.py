"""From a bot's rows to the records of its export."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Table, exists, func, or_, select, union

from store.db import rows
from store.db.directory import by_bytes
from store.db.messages import media
from store.db.rows import channels, facts, message_ids, messages, preferences, ratios, turns
from store.db.transfer.records import RECORD_TYPES, Record

# Where each type of record is stored. A field is the column of its name, unless `RENAMED` has it.
TABLES: dict[str, Table] = {
    "channel": channels,
    "message": messages,
    "message_id": message_ids,
    "summary": rows.summaries,
    "import": rows.import_runs,
    "turn": turns,
    "ratio": ratios,
    "preference": preferences,
    "fact": facts,
}
RENAMED = {"channel": "channel_id", "content": "blocks", "source_channel": "source_channel_id"}
STORED_AS_JSON = ("content", "metadata", "pruning", "ratios", "raw_usage")

_OF_A_CHANNEL = ("message", "message_id", "summary", "import", "turn")
_ONLY_FOR_THE_OWNER = ("title", "owner_id", "metadata", "origin_key")
_OTHER_PEOPLES_IDS = ("title_from", "metadata_from")
_CHANNELS_PER_QUERY = 500
_PAGE = 100

USAGE_COLUMNS = tuple(name for name in rows.USAGE_COLUMNS if name != "estimated")
LOG_COLUMNS = (
    *("channel", "guild_id", "is_dm", "seq", "role", "author_id", "author", "text", "tokens"),
    *("message_id", "reply_to", "sent_at", "edited_at", *USAGE_COLUMNS),
)


@dataclass(frozen=True)
class ExportFilter:
    """From `since` and up to, but not including, `until`."""

    channel: str | None = None
    author_id: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    @property
    def leaves_out_messages(self) -> bool:
        return any((self.author_id, self.since, self.until))


def bots(conn: Connection) -> list[str]:
    owners = (select(table.c.bot) for table in TABLES.values() if "bot" in table.c)
    return sorted(conn.scalars(union(*owners)))


def records(conn: Connection, bot: str, wanted: ExportFilter) -> Iterator[Record]:
    """The same history gives the same records on both databases."""
    for keys in _channel_keys(conn, bot, wanted):
        yield from _channels(conn, keys, wanted)
    for type in _OF_A_CHANNEL:
        if (query := _query(conn, type, wanted)) is not None:
            for keys in _channel_keys(conn, bot, wanted):
                in_these = TABLES[type].c.channel_id.in_(keys)
                yield from _read(conn, type, query.where(in_these), keys)
    if wanted == ExportFilter():
        is_erased = ~exists().where(channels.c.id == turns.c.channel_id)
        erased = _fields("turn").where(turns.c.bot == bot, is_erased)
        yield from _read(conn, "turn", erased.order_by(turns.c.id, turns.c.channel_id), {})
        of_bot = _fields("ratio").where(ratios.c.bot == bot)
        yield from _read(conn, "ratio", _in_order(conn, ratios, of_bot), {})
    if wanted.author_id or wanted == ExportFilter():
        theirs = _fields("preference").where(preferences.c.bot == bot)
        if wanted.author_id:
            theirs = theirs.where(preferences.c.author_id == wanted.author_id)
        yield from _read(conn, "preference", _in_order(conn, preferences, theirs), {})
    yield from _read(conn, "fact", _in_order(conn, facts, _facts(bot, wanted)), {})


def _facts(bot: str, wanted: ExportFilter) -> Select[Any]:
    source = rows.keys.c.key
    fields = (
        source if name == "source_channel" else facts.c[name]
        for name in RECORD_TYPES["fact"].checks
    )
    query = select(*fields).outerjoin_from(
        facts, rows.keys, rows.keys.c.id == facts.c.source_channel_id
    )
    return query.where(
        facts.c.bot == bot,
        *([source == wanted.channel] if wanted.channel else []),
        *([facts.c.author_id == wanted.author_id] if wanted.author_id else []),
        *([facts.c.stored_at >= wanted.since] if wanted.since else []),
        *([facts.c.stored_at < wanted.until] if wanted.until else []),
    )


def _channel_keys(conn: Connection, bot: str, wanted: ExportFilter) -> Iterator[dict[int, str]]:
    """The channels' keys by id, a few hundred at a time, in the order that the channels began."""
    query = select(channels.c.id, channels.c.key).where(
        channels.c.bot == bot, *channel_conditions(wanted)
    )
    query = query.order_by(channels.c.id).limit(_CHANNELS_PER_QUERY)
    last = 0
    while keys := dict(conn.execute(query.where(channels.c.id > last)).all()):
        yield keys
        last = max(keys)


def _channels(conn: Connection, keys: dict[int, str], wanted: ExportFilter) -> Iterator[Record]:
    query = _fields("channel").where(channels.c.id.in_(keys)).order_by(channels.c.id)
    left_out: tuple[str, ...] = ()
    if wanted.leaves_out_messages:
        reasons: list[ColumnElement[bool]] = [
            exists().where(messages.c.channel_id == channels.c.id, *message_conditions(wanted))
        ]
        if wanted.author_id and not (wanted.since or wanted.until):
            reasons.append(channels.c.owner_id == wanted.author_id)
        query = query.where(or_(*reasons))
        left_out = ("pruning", "past_author_id")  # they tell of other messages
    for record in _read(conn, "channel", query, keys):
        is_anothers = wanted.author_id and record.get("owner_id") != wanted.author_id
        for name in (
            *left_out,
            *(_ONLY_FOR_THE_OWNER if is_anothers else ()),
            *(_OTHER_PEOPLES_IDS if wanted.author_id else ()),
        ):
            record.pop(name, None)
        yield record


def _query(conn: Connection, type: str, wanted: ExportFilter) -> Select[Any] | None:
    """The wanted messages, or the records of this type that belong to them."""
    table = TABLES[type]
    query = _in_order(conn, table, _fields(type))
    if table is message_ids:  # a message's own record has its first id
        is_first = messages.c.message_id == message_ids.c.message_id
        query = query.where(~exists().where(same_message(table), is_first))
    if not wanted.leaves_out_messages:
        return query
    if table is messages:
        return _with_askers(query, wanted).where(*message_conditions(wanted))
    if table is rows.summaries:  # a summary speaks of everybody, and of all earlier times
        return None
    in_channel = table.c.channel_id == messages.c.channel_id
    belongs = same_message(table) if "seq" in table.c else in_channel
    return query.where(exists().where(belongs, *message_conditions(wanted)))


def _with_askers(query: Select[Any], wanted: ExportFilter) -> Select[Any]:
    """An answer whose question is too old for the export must still say whose it is."""
    if wanted.since is None:
        return query
    question = messages.alias("question")
    left_out = select(question.c.author_id).where(
        question.c.channel_id == messages.c.channel_id,
        question.c.seq == messages.c.question_seq,
        question.c.sent_at.is_(None) | (question.c.sent_at < wanted.since),
    )
    asker_id = func.coalesce(messages.c.asker_id, left_out.scalar_subquery())
    return query.with_only_columns(
        *(asker_id if each.name == "asker_id" else each for each in query.selected_columns)
    )


def _fields(type: str) -> Select[Any]:
    columns = {"channel_id": channels.c.id, **TABLES[type].c}
    return select(*(columns[RENAMED.get(name, name)] for name in RECORD_TYPES[type].checks))


def _in_order(conn: Connection, table: Table, query: Select[Any]) -> Select[Any]:
    order = (by_bytes(conn, c) if c.type.python_type is str else c for c in table.primary_key)
    return query.order_by(*order)


def _read(
    conn: Connection, type: str, query: Select[Any], keys: dict[int, str]
) -> Iterator[Record]:
    """A record for each row of `_fields`. What is NULL is left out."""
    names = ["type", *RECORD_TYPES[type].checks]
    as_json = [name for name in STORED_AS_JSON if name in names]
    for row in stream(conn, query):
        values = (type, keys.get(row[0]), *row[1:]) if names[1] == "channel" else (type, *row)
        record = {n: value for n, value in zip(names, values, strict=True) if value is not None}
        if "content" in record:
            record["content"] = media.original(conn, row[0], record["content"])
        for name in as_json:
            if name in record:
                record[name] = json.loads(record[name])
        yield record


def stream(conn: Connection, query: Select[Any]) -> Iterator[Any]:
    with conn.execute(query.execution_options(yield_per=_PAGE)) as result:
        for page in result.partitions():
            yield from page


def same_message(table: Table) -> ColumnElement[bool]:
    return (table.c.channel_id == messages.c.channel_id) & (table.c.seq == messages.c.seq)


def channel_conditions(wanted: ExportFilter) -> list[ColumnElement[bool]]:
    return [channels.c.key == wanted.channel] if wanted.channel else []


def message_conditions(wanted: ExportFilter) -> list[ColumnElement[bool]]:
    return [
        *([messages.c.author_id == wanted.author_id] if wanted.author_id else []),
        *([messages.c.sent_at >= wanted.since] if wanted.since else []),
        *([messages.c.sent_at < wanted.until] if wanted.until else []),
    ]
