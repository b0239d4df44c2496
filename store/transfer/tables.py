"""The log as a table with a row for each message: CSV for spreadsheets, and Parquet."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import IO, Any

from sqlalchemy import Connection

from store.db.transfer import flat
from store.db.transfer.dumps import LOG_COLUMNS, USAGE_COLUMNS, ExportFilter
from store.errors import MissingExtraError
from store.progress import Progress, told
from store.spreadsheet import safe_cell

Row = Sequence[Any]

_CSV = (*LOG_COLUMNS, "label", "latency_ms", "stop_reason")
# The columns of `history_log`, and then those of the model call.
_PARQUET = (
    *("bot", "guild_id", "channel", "is_dm", "seq", "role", "author_id", "author", "person"),
    *("text", "tokens", "message_id", "reply_to", "sent_at", "edited_at", "day"),
    *("stop_reason", "metadata", "hidden", "question_seq", "pinned", "provider", *USAGE_COLUMNS),
    *("label", "latency_ms", "response_id", "estimated"),
)
# A row group is held in memory, and ends at either of these.
_GROUP_ROWS = 20_000
_GROUP_CHARACTERS = 8_000_000


def write_csv(
    conn: Connection, bot: str, wanted: ExportFilter, out: IO[str], progress: Progress | None
) -> int:
    # Quoted, so that a spreadsheet which splits at semicolons starts no cell inside a text.
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    out.write(",".join(_CSV) + "\r\n")
    rows, count = flat.log(conn, bot, wanted, [flat.COLUMNS[name] for name in _CSV]), 0
    for row in told(rows, "Exporting", progress):
        writer.writerow(map(_cell, row))
        count += 1
    return count


def _cell(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else safe_cell(value)


def write_parquet(
    conn: Connection, bot: str, wanted: ExportFilter, out: IO[bytes], progress: Progress | None
) -> int:
    try:
        import pyarrow as arrow
        from pyarrow import parquet
    except ModuleNotFoundError as error:
        raise MissingExtraError("parquet") from error
    numbers = (
        "seq",
        "question_seq",
        "latency_ms",
        *(name for name in _PARQUET if name.endswith("tokens")),
    )
    types = {
        **dict.fromkeys(numbers, arrow.int64()),
        **dict.fromkeys(("is_dm", "hidden", "pinned", "estimated"), arrow.bool_()),
        **dict.fromkeys(("sent_at", "edited_at"), arrow.timestamp("us", "UTC")),
        "day": arrow.date32(),
        "cost_usd": arrow.float64(),
    }
    schema = arrow.schema([(name, types.get(name, arrow.string())) for name in _PARQUET])
    known = flat.COLUMNS | {"is_dm": flat.IS_DM}
    rows, count = flat.log(conn, bot, wanted, [known[name] for name in _PARQUET]), 0
    with parquet.ParquetWriter(out, schema, compression="zstd") as writer:
        for group in _groups(told(rows, "Exporting", progress)):
            writer.write_batch(arrow.record_batch(list(zip(*group, strict=True)), schema=schema))
            count += len(group)
    return count


def _groups(rows: Iterable[Row]) -> Iterator[list[Row]]:
    text, metadata = _PARQUET.index("text"), _PARQUET.index("metadata")
    group, characters = [], 0
    for row in rows:
        group.append(row)
        characters += len(row[text]) + len(row[metadata] or "")
        if len(group) == _GROUP_ROWS or characters > _GROUP_CHARACTERS:
            yield group
            group, characters = [], 0
    if group:
        yield group
