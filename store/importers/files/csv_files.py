"""CSV logs, with any common delimiter and with or without a title above the header."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from store import inputs
from store.errors import InvalidInputError
from store.importers.files.text import TextFile
from store.importers.formats import FORMATS
from store.importers.guesser.records import Records, unknown_fields
from store.importers.lines import NoHistoryError
from store.importers.names import FIELDS, fold, is_said
from store.importers.options import Options
from store.importers.sources import Source
from store.importers.values import Reading

_DELIMITERS = ",;\t|"
_TITLE_LINES = 30
_PADDING = " \t\xa0\ufeff"
_DATA_COLUMN = re.compile("data|chat|(chat)?history|messages|conversations?")
_SPOKEN = re.compile(
    r"(\[[^\]]{5,40}\] |[^-]{5,40} - |[\d-]{10}[^-]{5,20} - )?[^\W\d][\w .#]{0,30}: "
)


class _Header(NamedTuple):
    known: int  # how many of its columns mean something
    number: int
    delimiter: str
    names: list[str]
    is_spaced: bool  # a space follows each delimiter, and is no part of the text
    is_written: bool = True  # False for numbers, which stand in for a header that the file lacks


def source(file: TextFile, stem: str, options: Options) -> Source:
    csv.field_size_limit(max(csv.field_size_limit(), inputs.MAX_MESSAGE_BYTES))
    with file.open() as text:
        start = [line.lstrip("\ufeff") for line in islice(text, _TITLE_LINES)]
    header = _numbered(start, options) or _find_header(start, Records(options, Reading()))

    def rows() -> Iterator[tuple[str, dict[str, str]]]:
        with file.open() as text:
            yield from _rows(islice(text, header.number, None), header)

    titles = sum(bool(line.strip(f"{_DELIMITERS} \r\n")) for line in start[: header.number])
    return Source(stem, rows, is_table=True, lines_above=titles)


def _numbered(lines: list[str], options: Options) -> _Header | None:
    """For a file with no header, whose columns --field gives by number."""
    given = list(filter(None, (options.fields or {}).values()))
    if not given or not all(map(str.isdigit, given)):
        return None
    filled = [line for line in lines if line.strip()]
    widths = {mark: len(next(csv.reader(filled, delimiter=mark))) for mark in _DELIMITERS}
    delimiter = max(widths, key=widths.__getitem__)
    names = [str(number + 1) for number in range(widths[delimiter])]
    return _Header(len(given), 0, delimiter, names, is_spaced=False, is_written=False)


def _find_header(lines: list[str], records: Records) -> _Header:
    candidates = []
    widest: list[str] = []
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip() for cell in cells]
            widest = names if len(widest) < 2 else widest
            layout = records.layout(filter(None, names))
            known = len(layout.fields) if layout else 0
            if known > 1 or _holds_records(names):
                is_spaced = line.count(f"{delimiter} ") == len(names) - 1
                candidates.append(_Header(known, number, delimiter, names, is_spaced))
    if not candidates:
        raise _no_header(lines, widest)
    header = max(candidates, key=lambda candidate: candidate.known)
    named = list(filter(None, header.names))
    if len(set(named)) < len(named):
        raise InvalidInputError(f"line {header.number + 1}: Two columns have the same name.")
    return header


def _holds_records(names: list[str]) -> bool:
    """Whether this may be another store's table, or one with a conversation in each row."""
    has_data = len(names) > 1 and any(map(_DATA_COLUMN.fullmatch, map(fold, names)))
    return has_data or any(format.has_table(names) for format in FORMATS)


def _no_header(lines: list[str], widest: list[str]) -> InvalidInputError:
    if sum(bool(_SPOKEN.match(line)) for line in lines) > 1:
        return NoHistoryError(
            "This is a transcript in plain text, which does not show where a message ends. Save it "
            "as CSV or JSON or, if each message starts with a date, a time and a name, as in "
            '"3/14/26, 09:01 - Ada: Hello", give --format whatsapp.'
        )
    if all(len(row) < 2 for mark in _DELIMITERS for row in csv.reader(lines, delimiter=mark)):
        return NoHistoryError(
            "No header row was found. This is not JSON, CSV of several columns or a known export. "
            "CSV needs a column for the speaker and one for the text, or for a prompt and a reply."
        )
    numbering = "number the columns, as in --field prompt=2 --field reply=3."
    has_known_name = any(fold(cell) in names for cell in widest for names in FIELDS.values())
    if has_known_name or not any(map(is_said, widest)):
        return NoHistoryError(f"{unknown_fields(widest)} If these are not names, {numbering}")
    return NoHistoryError(
        "No header row was found. If the file has one, name its columns, as in --field "
        f"prompt=NAME --field reply=NAME. If it has none, {numbering}"
    )


def _rows(file: Iterable[str], header: _Header) -> Iterator[tuple[str, dict[str, str]]]:
    """The rows from the header on, each with the line that it starts on."""
    rows = csv.reader(
        file, delimiter=header.delimiter, strict=True, skipinitialspace=header.is_spaced
    )
    names = header.names
    while names and not names[-1]:
        names = names[:-1]
    keys = [name or f"column {number}" for number, name in enumerate(names, 1)]
    is_header = header.is_written
    while True:
        place = f"line {header.number + rows.line_num + 1}"
        try:
            row = next(rows, None)
        except csv.Error as error:
            raise InvalidInputError(f"{place}: A quote or a cell is broken ({error}).") from None
        if row is None:
            return
        if is_header:
            is_header = False
            continue
        if len(row) == len(keys) and row[0].strip(_PADDING) not in ("", names[0]):
            yield place, dict(zip(keys, row, strict=True))
            continue
        cells = [cell.strip(_PADDING) for cell in row]
        is_header_again = header.is_written and cells[: len(names)] == names
        if is_header_again or not any(cells):
            continue
        if len(row) < len(keys) or any(cells[len(keys) :]):
            raise InvalidInputError(
                f"{place}: The row has {len(row)} cells, but the header has {len(keys)}. Put "
                "quotes around text that holds a delimiter or a line break, or remove the row."
            )
        yield place, dict(zip(keys, row, strict=False))
