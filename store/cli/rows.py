"""Printing rows for other programs, as they arrive."""

import csv
import json
import math
import sys
from collections.abc import Iterable, Sequence
from datetime import date, time
from decimal import Decimal

from store.cli.output import escaped
from store.spreadsheet import safe_cell

Rows = Iterable[Sequence[object]]


def print_csv(columns: Sequence[str], rows: Rows) -> None:
    """A file or a pipe gets control characters as they are. A terminal gets them escaped."""
    on_terminal = sys.stdout.isatty()

    def cell(value: object) -> object:
        value = json_value(value)
        if isinstance(value, list):
            value = json.dumps(value, ensure_ascii=False)
        return safe_cell(escaped(value) if on_terminal and isinstance(value, str) else value)

    writer = csv.writer(sys.stdout)
    writer.writerow(map(cell, columns))
    writer.writerows(map(cell, row) for row in rows)


def print_objects(columns: Sequence[str], rows: Rows) -> None:
    """A JSON list, with an object on each line."""
    names, opening = _distinct(columns), "["
    for row in rows:
        line = json.dumps(dict(zip(names, map(json_value, row), strict=True)))
        print(f"{opening}\n  {line}", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def json_value(value: object) -> object:
    """A value from either database driver, converted to a type that JSON has."""
    match value:
        case None | str() | int():
            return value
        case float() | Decimal() if not math.isfinite(value):
            return str(value)
        case Decimal() if value == value.to_integral_value():
            return int(value)
        case float() | Decimal():
            return float(value)
        case date() | time():
            return value.isoformat()
        case bytes():
            return value.hex()
        case list() | tuple():
            return [json_value(item) for item in value]
        case _:
            return str(value)


def _distinct(columns: Sequence[str]) -> list[str]:
    """A query may give two columns one name, and an object would keep only the last."""
    names: list[str] = []
    for column in columns:
        name, number = column, 1
        while name in names or (number > 1 and name in columns):
            number += 1
            name = f"{column}_{number}"
        names.append(name)
    return names
