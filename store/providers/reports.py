"""How a format says where its usage report keeps each count. `usage.py` reads reports by this."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from store import inputs
from store.values import Block

# A report with one level of keys, all in snake case: "prompt_tokens_details.cached_tokens".
Report = dict[str, Any]
Counts = dict[str, int | None]  # by the names of `Usage`'s fields


@dataclass(frozen=True, kw_only=True)
class UsageForm:
    """Keys are those of a `Report`. Gateways mix several APIs' keys, so every form is tried."""

    counts: Mapping[str, Sequence[str]]  # for each of `Usage`'s counts, where it may be found
    telltales: Sequence[str] = ()  # keys, as the API spells them, that show whose report this is
    beside_input: Sequence[str] = ()  # input that the count of the input leaves out
    whole_input: Sequence[str] = ()  # counts of the input that never leave anything out
    server_tools: Sequence[str] = ()  # how the keys begin that count a hosted tool's work
    # Details that have a price of their own, each with genai-prices' name for it.
    priced: Mapping[str, str] = field(default_factory=dict)
    # Where a gateway says what it billed, and how many of that unit make a US dollar.
    bills: Mapping[str, int] = field(default_factory=dict)

    # The report in a response, and what else in the response changes the price.
    report_in: Callable[[Block], Any] = lambda response: response.get("usage")
    terms_in: Callable[[Block], Block] = lambda _response: {}
    # The counts that must be replaced, given a report, the counts so far and the model's name.
    corrections: Callable[[Report, Counts, str], Counts] = lambda _report, _counts, _model: {}
    # The reports of other model calls that were billed with this one.
    extra_passes: Callable[[Block], list[Block]] = lambda _raw: []


_CAPITAL = re.compile(r"(?<=[a-z])[A-Z]")


def flattened(raw: Block) -> Report:
    """Lists of counts by modality or by cache lifetime become keys too."""
    report: Report = {}
    for key, value in raw.items():
        if value is None:
            continue
        name = snake_case(key)
        if isinstance(value, dict):
            for inner, item in value.items():
                report[f"{name}.{snake_case(inner)}"] = item
        elif isinstance(value, list):
            for item in value:
                match item:
                    case (
                        {"modality": str(kind), "tokenCount": count}
                        | {"modality": str(kind), "token_count": count}
                        | {"modality": str(kind), "tokens": count}
                        | {"ttl": str(kind), "inputTokens": count}
                    ):
                        report[f"{name}.{kind.lower()}"] = count
        else:
            report[name] = value
    return report


def reported(report: Report, *keys: str) -> int | None:
    """The count under one of these keys. Some gateways fill another API's keys with zeros."""
    count = None
    for key in keys:
        if not count and (value := report.get(key)) is not None:
            whole = int(value) if isinstance(value, float) and value.is_integer() else value
            count = inputs.count(whole, f"The usage's {key}")
    return count


@lru_cache(maxsize=1024)
def snake_case(key: str) -> str:
    return _CAPITAL.sub(r"_\g<0>", key).lower()


def known_sum(*counts: int | None) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def unexplained(report: Report, given: int | None, made: int | None) -> int | None:
    """What the total holds beyond the input and output. It is a hint, so an odd one is no error."""
    total = report.get("total_tokens")
    if given is None or made is None or not isinstance(total, int | float):
        return None
    return int(total) - given - made
