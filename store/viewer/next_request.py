"""The page that shows what a model would be sent."""

import base64
import json
from typing import Any

from starlette.responses import Response

from store.errors import BudgetError
from store.providers import registry
from store.viewer.visits import PageVisit

_BUDGET = 8000
_LONGEST_WORD = 400  # anything longer with no space in it is an attachment or a signature

# The most widely spoken format is the default, and so comes first.
_FORMATS = {each.name: each for each in (registry.USUAL_MESSAGES, *registry.PROVIDERS)}


def request(visit: PageVisit) -> Response:
    channel = visit.channel()
    format = visit.choice("format", list(_FORMATS))
    budget = visit.number("max_tokens", 1) or _BUDGET
    shown: dict[str, object] = {"context": None, "problem": None}
    try:
        history = visit.stores.of(channel.bot)
        context = history.context(channel.key, max_tokens=budget, model=visit.text("model"))
    except BudgetError as error:
        shown["problem"] = str(error)
    else:
        sent = getattr(context, f"for_{format}")()
        system = context.system if _FORMATS[format].system_apart else None
        if visit.text("download"):
            body = ({"system": system} if system else {}) | {"messages": sent}
            text = json.dumps(body, indent=2, ensure_ascii=False, default=_base64)
            return Response(text, media_type="application/json")
        shown |= {"context": context, "system": system, "sent": _abridged(sent)}
    return visit.page(
        "request",
        channel=channel,
        format=format,
        formats={name: provider.title for name, provider in _FORMATS.items()},
        budget=budget,
        **shown,
    )


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _abridged(value: Any) -> Any:
    match value:
        case dict():
            return {key: _abridged(item) for key, item in value.items()}
        case list():
            return [_abridged(item) for item in value]
        case bytes():
            return f"[{len(value):,} bytes]"
        case str() if value.isascii() and " " not in value:
            rest = len(value) - _LONGEST_WORD
            return f"{value[:_LONGEST_WORD]}… [{rest:,} more characters]" if rest > 0 else value
    return value
