"""From a provider's stream of events to the reply that is stored."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from store import inputs, providers
from store.errors import InvalidInputError
from store.providers import usage
from store.providers.anthropic import stream as anthropic
from store.providers.bedrock import stream as bedrock
from store.providers.frameworks import streams as frameworks
from store.providers.gemini import stream as gemini
from store.providers.ollama import stream as ollama
from store.providers.openai_chat import stream as chat
from store.providers.openai_responses import stream as responses
from store.providers.parse import response_id
from store.providers.streams.assembler import Assembler
from store.values import Block, ModelCall, ParsedMessage

_PROVIDERS: dict[str, type[Assembler]] = {
    "anthropic": anthropic.Anthropic,
    "openai": chat.Chat,
    "responses": responses.Responses,
    "gemini": gemini.Gemini,
    "bedrock": bedrock.Bedrock,
    "ollama": ollama.Ollama,
}
_FRAMEWORKS: dict[str, type[Assembler]] = {
    "langchain": frameworks.LangChain,
    "pydantic_ai": frameworks.PydanticAI,
}
_ASSEMBLERS = _PROVIDERS | _FRAMEWORKS
# The types of event that say nothing new: keep-alives, and what the SDKs' helpers derive.
_IDLE = ("ping", "keepalive", "text", "thinking", "input_json", "citation", "signature")
_DERIVED = ("content.", "refusal.", "tool_calls.", "logprobs.")


class Assembly:
    """One reply as it arrives. The first event shows the format, unless `format` names it."""

    def __init__(self, format: str | None = None, model: str | None = None) -> None:
        if format is not None and format not in [*_ASSEMBLERS]:
            raise InvalidInputError(f"A stream's format must be one of {', '.join(_ASSEMBLERS)}.")
        self._format, self._model = format, model
        self._assembler: Assembler | None = None
        self.stream: object = None  # once it is open
        self.broken = False

    @property
    def text(self) -> str:
        return self._assembler.text if self._assembler else ""

    @property
    def started(self) -> bool:
        return self._assembler is not None

    @property
    def finished(self) -> bool:
        return self._assembler is not None and not self.broken and self._assembler.has_finished()

    def add(self, event: Any) -> None:
        if any(each.recognises(event) for each in _FRAMEWORKS.values()):
            self._assembler = self._assembler or self._recognise(event, _FRAMEWORKS)
        elif (event := _fields(event)) is None:
            return
        elif _is_error(event):
            self.broken = True
        else:
            self._assembler = self._assembler or self._recognise(event, _PROVIDERS)
        if self._assembler is not None:
            try:
                self._assembler.add(event)
            except (AttributeError, LookupError, TypeError) as error:
                raise InvalidInputError(
                    f"An event of this {self._format} stream lacks a field, or has one of the "
                    "wrong type. Pass the provider's events unchanged, and all of them."
                ) from error

    def _recognise(self, event: Any, among: Mapping[str, type[Assembler]]) -> Assembler:
        for format, assembler in among.items():
            if self._format in (None, format) and assembler.recognises(event):
                self._format = format
                return assembler(self.stream)
        raise _no_event(self._format)

    def whole(self) -> tuple[ParsedMessage, ModelCall]:
        """A finished reply, read just as the same response is without streaming."""
        assert self._assembler
        response = self._assembler.response()
        return providers.read_response(response, format=self._format, model=self._model, whole=True)

    def so_far(self) -> tuple[ParsedMessage, ModelCall]:
        """An unfinished reply: only its text, since half a call or thought cannot be sent back."""
        assert self._assembler
        try:
            turn, id = self._assembler.usage_so_far(self._model)
        except InvalidInputError:  # the text is worth more than a count that makes no sense
            turn, id = usage.read(None, self._model, self._assembler.provider), None
        turn.stop_reason, turn.response_id = "interrupted", response_id(id)
        return providers.read_content("assistant", self.text), turn


def _fields(event: Any) -> Block | None:
    """A copy of an event as a dict, or None if it says nothing new."""
    is_dict = isinstance(event, Mapping)
    kind = event.get("type") if is_dict else getattr(event, "type", None)
    if kind in _IDLE or str(kind).startswith(_DERIVED):
        return None
    if kind == "chunk":  # from OpenAI's `chat.completions.stream`
        return _fields(event["chunk"] if is_dict else event.chunk)
    if is_dict:
        return deepcopy(dict(event))
    if not hasattr(event, "model_dump"):
        raise _no_event(None)
    if hasattr(event, "snapshot"):  # all the text so far, which would be copied for every event
        event = event.model_copy(update={"snapshot": ""})
    fields: Block = inputs.plain(event, "An event")
    return fields


def _is_error(event: Block) -> bool:
    """SDKs raise these, but someone who reads the HTTP stream gets them as events."""
    return (
        event.get("type") == "error"
        or bool(event.get("error"))
        or any(str(key).endswith("Exception") for key in event)
    )


def _no_event(format: str | None) -> InvalidInputError:
    return InvalidInputError(
        f"The stream gave something that is no event of {format or ', '.join(_ASSEMBLERS)}. "
        "Pass the stream of one model call, not its text or an agent's run. A whole response goes "
        "to `add_response`."
    )
