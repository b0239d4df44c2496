"""Numbers and dates as people read them. What is unknown is a dash, never 0."""

from datetime import date

UNKNOWN = "–"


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


def dollars(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    if 0 < amount < 0.0001:
        return "<$0.0001"
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def counted(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def day(when: date) -> str:
    return f"{when.day} {when:%b} {when.year}"
