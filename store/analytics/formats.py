"""Numbers, dates and names as people read them. What is unknown is a dash, never 0."""

import re
from collections.abc import Callable, Mapping
from datetime import date

UNKNOWN = "–"
# Control characters, those that reorder the text around them, and halves of characters.
_UNPRINTABLE = re.compile(
    "[\ud800-\udfff\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
)


def whole(number: float | None) -> str:
    return UNKNOWN if number is None else f"{number:,.0f}"


def compact(number: float | None) -> str:
    """Three significant digits, as in 12.3k."""
    if number is None:
        return UNKNOWN
    rounded = float(f"{number:.3g}")
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return f"{rounded:g}"


def dollars(amount: float | None, *, fine_below: float = 0.01) -> str:
    """In cents, or for a small amount in hundredths of a cent."""
    if amount is None:
        return UNKNOWN
    amount = round(amount, 9)  # so that the order of a sum cannot change the last digit
    if 0 < amount < 0.0001:
        return "<$0.0001"
    return f"${amount:.4f}" if 0 < amount < fine_below else f"${amount:,.2f}"


def dollars_on_axis(amount: float) -> str:
    if amount >= 100:
        return f"${compact(amount)}"
    whole, _, cents = f"{amount:.6f}".partition(".")
    return f"${whole}.{cents.rstrip('0'):0<2}" if amount else "$0"


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def counted(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def day(when: date) -> str:
    return f"{when.day} {when:%b} {when.year}"


def latency(milliseconds: int) -> str:
    return f"{milliseconds} ms" if milliseconds < 1000 else f"{milliseconds / 1000:,.1f} s"


def block_name(block: Mapping[str, object]) -> str:
    """What kind of block a provider's own is. Some have no type, and their key says it."""
    keys = (key for key in block if key != "thought_signature")
    return str(block.get("type") or next(keys, "other block"))


def printable(page: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", page)


_ALL: tuple[Callable[..., str], ...] = (whole, compact, dollars, percent, counted, day, latency)
FILTERS = {function.__name__: function for function in _ALL}  # for templates
