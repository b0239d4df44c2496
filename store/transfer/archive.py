"""The lossless export: JSON Lines between a header and a last line that counts them."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from store.errors import InvalidInputError

FORMAT = "history-store"
VERSION = 1

_HEADER = re.compile(rf'[\s\ufeff\[]*{{[^{{}}]*"format"\s*:\s*"{FORMAT}"[^{{}}]*}}')
_encode = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), default=datetime.isoformat
).encode
# Some readers end a line at these, and a terminal may act on the C1 controls.
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x80, 0xA0), 0x2028, 0x2029)}


def lines(records: Iterable[dict[str, Any]]) -> Iterator[str]:
    yield _line({"type": "header", "format": FORMAT, "version": VERSION})
    count = 0
    for record in records:
        count += 1
        yield _line(record)
    yield _line({"type": "end", "records": count})


def _line(record: dict[str, Any]) -> str:
    text = _encode(record)
    return (text if text.isascii() or text.isprintable() else text.translate(_ESCAPES)) + "\n"


def is_start(text: str) -> bool:
    """Whether an export starts so. One that was laid out anew is refused."""
    if not (header := _HEADER.match(text)):
        return False
    if "[" in header[0] or len(header[0].splitlines()) > 1:
        raise InvalidInputError(
            "This is an export that was indented, or saved as one list. Import it as it was "
            "written, with one record on each line."
        )
    return True


def records(lines: Iterable[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each record with its line's number. Raises at the end if any is missing."""
    numbered = ((n, _parse(line, n)) for n, line in enumerate(lines, 1) if not line.isspace())
    number, header = next(numbered)
    if header.get("version") != VERSION:
        raise InvalidInputError(
            f"line {number}: This release reads version {VERSION} of the export, and the file is "
            "another. Upgrade history-store."
        )
    for count, (number, record) in enumerate(numbered):
        if record.get("type") != "end":
            yield number, record
        elif record.get("records") != count:
            raise InvalidInputError(
                f"line {number}: Lines were added to the export, or lost. If that was meant, "
                f'set "records" on this line to {count}.'
            )
        elif next(numbered, None):
            raise InvalidInputError(f"line {number}: More follows the end. Split the file here.")
        else:
            return
    raise InvalidInputError(f"line {number}: The export is cut short. Export the store again.")


def _parse(line: str, number: int) -> dict[str, Any]:
    try:
        record = json.loads(line.lstrip("\ufeff"))
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InvalidInputError(f"line {number}: The export is damaged or cut short here.")
    return record
