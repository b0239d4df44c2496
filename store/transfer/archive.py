"""The lossless export: JSON Lines between a header and a last line that counts them."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime

from store.db.transfer.records import ExportLine, Record, wrong_field
from store.errors import InvalidInputError
from store.transfer import version_one

FORMAT = "history-store"
VERSION = 3

_HEADER = re.compile(rf'[\s\ufeff\[]*{{[^{{}}]*"format"\s*:\s*"{FORMAT}"[^{{}}]*}}')
_encode = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), default=datetime.isoformat
).encode
# Some readers end a line at these, and a terminal may act on the C1 controls.
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x80, 0xA0), 0x2028, 0x2029)}


def lines(records: Iterable[Record]) -> Iterator[str]:
    yield _line({"type": "header", "format": FORMAT, "version": VERSION})
    count = 0
    for record in records:
        count += 1
        yield _line(record)
    yield _line({"type": "end", "records": count})


def _line(record: Record) -> str:
    text = _encode(record)
    return (text if text.isascii() or text.isprintable() else text.translate(_ESCAPES)) + "\n"


def is_start(text: str) -> bool:
    """Whether this is the start of an export. One that was indented since is refused."""
    if not (header := _HEADER.match(text)):
        return False
    if "[" in header[0] or len(header[0].splitlines()) > 1:
        raise InvalidInputError(
            "This is an export that was indented, or saved as one list. Import it as it was "
            "written, with one record on each line."
        )
    return True


def read(text: Iterable[str]) -> tuple[int, Iterator[ExportLine]]:
    """An export's version, and its records as the current version has them.

    Reading the records raises at the end if any is missing.
    """
    found = (_parse(line, number) for number, line in enumerate(text, 1) if not line.isspace())
    header = next(found)
    version = header.record.get("version")
    if type(version) is not int or version < 1:
        raise wrong_field(header.number, "version")
    if version > VERSION:
        raise InvalidInputError(
            f"line {header.number}: This release reads exports up to version {VERSION}, and this "
            f"is version {version}. Upgrade history-store."
        )
    body = _until_end(found, header.number)
    return version, version_one.converted(body) if version == 1 else body


def _until_end(found: Iterator[ExportLine], number: int) -> Iterator[ExportLine]:
    for count, line in enumerate(found):
        number = line.number
        if line.record.get("type") != "end":
            yield line
        elif line.record.get("records") != count:
            raise InvalidInputError(
                f"line {number}: Lines were added to the export, or lost. If that was meant, "
                f'set "records" on this line to {count}.'
            )
        elif next(found, None):
            raise InvalidInputError(f"line {number}: More follows the end. Split the file here.")
        else:
            return
    raise InvalidInputError(f"line {number}: The export is cut short. Export the store again.")


def _parse(line: str, number: int) -> ExportLine:
    try:
        record = json.loads(line.lstrip("\ufeff"))
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InvalidInputError(f"line {number}: The export is damaged or cut short here.")
    return ExportLine(number, len(line), record)
