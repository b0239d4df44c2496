"""Other stores' tables, which hold a session's key and one message as JSON in each row."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from store.importers.files.json_files import decoded
from store.importers.lines import Line, as_id
from store.importers.names import fold
from store.importers.options import Options
from store.importers.sources import MessageFormat, Source, SourceFormat
from store.importers.tools import CallPairing
from store.importers.values import ChatDetails, Reading

_SAMPLE = 10  # rows, since the first may be damaged
_WHOLE = ChatDetails(is_whole=True)


def session_table(
    name: str,
    title: str,
    messages: MessageFormat,
    *,
    columns: tuple[str, str, str],
    fits: Callable[[dict[Any, Any]], bool] | None = None,
) -> SourceFormat:
    """`columns` are the key, the message and the time, which a table may lack."""
    key, cell, time = map(fold, columns)

    def table_fits(source: Source) -> bool:
        if not {key, cell} <= _folded(source.first).keys():
            return False
        found = (decoded(_folded(row).get(cell)) for _, row in islice(source.values(), _SAMPLE))
        return any(isinstance(each, dict) and (fits or messages.fits)(each) for each in found)

    def read(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
        calls = CallPairing()
        for row in map(_folded, source.items()):
            message = decoded(row[cell])
            if not isinstance(message, dict):
                reading.skip("rows whose message is not a JSON object")
                continue
            line, _ = messages.read(message, calls)
            line.place, line.at, line.heading = source.place, row.get(time), _WHOLE
            line.channel = as_id(row[key], "The session")
            yield line

    return SourceFormat(name, title, table_fits, read)


def _folded(row: object) -> dict[str, Any]:
    return {fold(str(name)): cell for name, cell in row.items()} if isinstance(row, dict) else {}
