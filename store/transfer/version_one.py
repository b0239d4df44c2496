"""Reading version 1 of the export, which listed the tables of schema 0003 row by row."""

import json
from collections.abc import Iterable, Iterator

from store.db.transfer.records import ExportLine, wrong_field

# These fields held JSON as text.
_JSON = {
    "blocks": "content",
    "metadata": "metadata",
    "pruning": "pruning",
    "raw_usage": "raw_usage",
}


def converted(lines: Iterable[ExportLine]) -> Iterator[ExportLine]:
    for line in lines:
        record = line.record
        if record.get("type") == "tool_call":  # drawn from the messages again
            continue
        if record.get("type") == "channel":
            record["total_tokens"] = record.pop("running_tokens", None)
        for old, new in _JSON.items():
            if (text := record.pop(old, None)) is not None:
                try:
                    record[new] = json.loads(text)
                except (ValueError, TypeError, RecursionError):
                    raise wrong_field(line.number, old) from None
        yield line
