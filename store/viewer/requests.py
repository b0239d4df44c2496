"""The page that shows what a model would be sent."""

import base64
import json
from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from store.context.view import Context
from store.errors import BudgetError
from store.viewer.visits import Visit

_BUDGET = 8000
_LONGEST_WORD = 400  # anything longer with no space in it is an attachment or a signature

# Each format's name, its renderer, and whether the system prompt is passed beside the messages.
_FORMATS: dict[str, tuple[str, Callable[[Context], list[Any]], bool]] = {
    "openai": ("OpenAI Chat Completions", Context.for_openai, False),
    "responses": ("OpenAI Responses", Context.for_responses, False),
    "anthropic": ("Anthropic Messages", Context.for_anthropic, True),
    "gemini": ("Gemini", Context.for_gemini, True),
    "bedrock": ("Bedrock Converse", Context.for_bedrock, True),
    "ollama": ("Ollama", Context.for_ollama, False),
}


def request(visit: Visit) -> Response:
    channel = visit.channel()
    format = visit.choice("format", list(_FORMATS))
    budget = visit.number("max_tokens", 1) or _BUDGET
    _, render, system_apart = _FORMATS[format]
    shown: dict[str, object] = {"context": None, "problem": None}
    try:
        history = visit.stores.of(channel.bot)
        context = history.context(channel.key, max_tokens=budget, model=visit.text("model"))
    except BudgetError as error:
        shown["problem"] = str(error)
    else:
        sent, system = render(context), context.system if system_apart else None
        if visit.text("download"):
            body = ({"system": system} if system else {}) | {"messages": sent}
            text = json.dumps(body, indent=2, ensure_ascii=False, default=_base64)
            return Response(text, media_type="application/json")
        shown |= {"context": context, "system": system, "sent": _abridged(sent)}
    return visit.page(
        "request",
        channel=channel,
        format=format,
        formats={key: name for key, (name, *_) in _FORMATS.items()},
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
