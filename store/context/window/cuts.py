"""Cutting a text or a call's arguments to a number of tokens. A cut keeps the start and the end."""

import json
from collections.abc import Iterable
from typing import Any

from store import tokens
from store.providers.parts import CallPart, arguments

GAP = " […] "
LEAST = 16  # no cut is worth making smaller than this
_SHORT_VALUE = 32  # an argument of up to this many tokens, such as a path, is never cut
_WIDEST_TOKEN = 16  # in characters. A longer text than that allows is not counted to its end.
_SAMPLE = 400
_SPACIOUS = 100  # a cut of this size can afford to say where the whole text is


def count_up_to(text: str, limit: int) -> int:
    """A text's tokens if it has at most `limit`, and otherwise any larger number."""
    limit = max(limit, 0)
    if len(text) > limit * _WIDEST_TOKEN:
        return limit + 1
    if len(text) > limit * 8 and (start := tokens.count(text[: limit * 6])) > limit + 2:
        return start
    return tokens.count(text)


def fair_share(sizes: Iterable[int], room: int) -> int:
    """The largest limit at which these fit `room` together. Those below it keep their size."""
    waiting = sorted(sizes, reverse=True)
    while len(waiting) > 1 and waiting[-1] * len(waiting) <= room:
        room -= waiting.pop()
    return room // max(len(waiting), 1)


def cut_text(text: str, limit: int, source: str = "") -> str:
    """At most `limit` tokens, or as few as the gap's mark takes. `source` names the whole text."""
    if count_up_to(text, limit) <= limit:
        return text
    # The mark has no line break, so that the end cannot pass for a line of another speaker.
    gap = f" [… cut from {source} …] " if source and limit >= _SPACIOUS else GAP
    gap_size = tokens.count(gap)
    wanted = max(limit - gap_size, 0)
    sample = text[: min(_SAMPLE, limit * 2)] + text[-min(_SAMPLE, limit * 2 + 1) :]
    side = min(wanted * len(sample) // max(tokens.count(sample), 1), len(text) - 1) // 2
    while side > 0:
        cut = text[:side] + gap + text[-side:]
        if (size := tokens.count(cut)) <= limit:
            return cut
        side = min(side * wanted * 49 // (max(size - gap_size, 1) * 50), side - 1)
    return gap.strip()


def cut_call(call: CallPart, limit: int) -> CallPart:
    """The arguments stay an object with all its keys and short values, even beyond `limit`."""
    if count_up_to(call.arguments, limit) <= limit:
        return call
    cut = _json(_cut_object(arguments(call), limit))
    if limit <= LEAST and count_up_to(cut, _SPACIOUS * 2) > _SPACIOUS * 2:
        cut = _json({"arguments": cut_text(cut, _SPACIOUS)})  # or there would be no request at all
    return call._replace(arguments=cut)


def _cut_object(value: dict[str, Any], limit: int) -> dict[str, Any]:
    most = max(limit, _SHORT_VALUE)
    sizes = {key: count_up_to(_json(item), most) for key, item in value.items()}
    room = limit - tokens.count(_json(dict.fromkeys(value, 0)))
    share = max(fair_share(sizes.values(), room), _SHORT_VALUE)
    return {k: item if sizes[k] <= share else _cut_value(item, share) for k, item in value.items()}


def _cut_value(value: Any, limit: int) -> Any:
    match value:
        case str():
            return cut_text(value, limit)
        case dict() if len(value) * 2 <= limit:
            return _cut_object(value, limit)
        case list() if limit >= LEAST and count_up_to(_json(value), limit) > limit:
            ends = [_cut_value(item, limit // 2) for item in value[:1] + value[1:][-1:]]
            return [ends[0], GAP.strip(), ends[1]] if len(value) > 2 else ends
        case dict() | list() if count_up_to(_json(value), limit) > limit:
            return cut_text(_json(value), limit)
    return value


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
