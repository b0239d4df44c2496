"""Printing. Stored text is shown as text: no markup or terminal escape in it takes effect."""

import dataclasses
import json
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, tzinfo
from decimal import Decimal

from store.cli import columns
from store.values import Message

# Control characters except tab and newline, and those that reorder the text around them.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escaped(text: str) -> str:
    """Text in which each control character is written as an escape, such as `\\x1b`."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def say(text: str) -> None:
    print(escaped(text))


def warn(text: str) -> None:
    print(escaped(text), file=sys.stderr)


def print_json(value: object) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False, default=_jsonable)
    print(_UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns of numbers align right. Piped output is not wrapped, so that grep works."""
    rows = list(rows)
    right = [any(_is_number(row[place]) for row in rows) for place in range(len(headers))]
    texts = [[*map(_cell, row)] for row in (headers, *rows)]
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    for line in columns.lines(texts, right, width):
        print(line)


def print_messages(
    found: Sequence[Message], *, with_channel: bool = False, zone: tzinfo = UTC
) -> None:
    skip = 0 if with_channel else 1
    print_table(
        ("channel", "seq", f"time ({zone})", "role", "author", "text")[skip:],
        ((m.channel, m.seq, m.at, m.role, m.author or m.author_id, m.text)[skip:] for m in found),
    )


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _cell(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.6f}".rstrip("0").removesuffix(".")
        case datetime():
            return value.replace(tzinfo=None).isoformat(" ", "seconds")
        case _:
            return escaped(str(value))


def _jsonable(value: object) -> object:
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        return {name: getattr(value, name) for name in names if not name.startswith("_")}
    if isinstance(value, date):
        return value.isoformat()
    return float(value) if isinstance(value, Decimal) else str(value)
