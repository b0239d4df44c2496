"""CSV cells that a spreadsheet shows as text, and never runs."""

import re

# Some spreadsheets skip white space before a formula, and some take full-width signs for one.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def safe_cell(value: object) -> object:
    """Put an apostrophe before text that could be a formula. An id like -100123 cannot be."""
    if isinstance(value, str) and _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value):
        return f"'{value}"
    return value
