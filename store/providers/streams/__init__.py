"""From a provider's stream of events to the reply that is stored."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from store import inputs, providers
from store.errors import HistoryError, InvalidInputError
from store.providers import registry, usage
from store.providers.assembler import Assembler
from store.providers.interface import WireFormat
from store.providers.parse import response_id
from store.values import Block, ModelCall, ParsedMessage

_IDLE = re.compile("|".join(filter(None, (p.assembler.idle_types for p in registry.PROVIDERS))))


class Assembly:
    """One reply as it arrives. The first event shows the format, unless `format` names it."""

    def __init__(self, format: str | None = None, model: str | None = None) -> None:
        self._format = None if format is None else registry.named(format)
        self._model = model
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
        with _refusing_malformed():
            self._add(event)

    def _add(self, event: Any) -> None:
        if any(each.assembler.recognises(event) for each in registry.FRAMEWORKS):
            self._assembler = self._assembler or self._recognise(event, registry.FRAMEWORKS)
        elif (event := _fields(event)) is None:
            return
        elif _is_error(event):
            self.broken = True
        else:
            self._assembler = self._assembler or self._recognise(event, registry.PROVIDERS)
        if self._assembler:
            self._assembler.add(event)

    def _recognise(self, event: Any, among: Iterable[WireFormat]) -> Assembler:
        for format in among:
            if self._format in (None, format) and format.assembler.recognises(event):
                self._format = format
                return format.assembler(self.stream)
        raise _no_event(self._format)

    def whole(self) -> tuple[ParsedMessage, ModelCall]:
        """A finished reply, read just as the same response is without streaming."""
        assert self._assembler and self._format
        with _refusing_malformed():
            response = self._assembler.response()
        return providers.read_response(
            response, format=self._format.name, model=self._model, whole=True
        )

    def so_far(self) -> tuple[ParsedMessage, ModelCall]:
        """An unfinished reply: only its text, since half a call or thought cannot be sent back."""
        assert self._assembler and self._format
        try:
            with _refusing_malformed():
                reply = self._assembler.reply_so_far()
            report = inputs.plain(reply.report or {}, "The stream", binary=registry.BINARY)
            host = inputs.plain(reply.host or self._format.host, "The stream")
            turn, id = usage.of_response(report, reply.model or self._model, host), reply.id
        except InvalidInputError:  # the text is worth more than a count that makes no sense
            turn, id = usage.read(None, self._model, self._format.host), None
        turn.stop_reason, turn.response_id = "interrupted", response_id(id)
        return providers.read_content("assistant", self.text), turn


@contextmanager
def _refusing_malformed() -> Iterator[None]:
    """Assemblers trust the shape of an event. This is where that trust fails with our error."""
    try:
        yield
    except HistoryError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(
            "An event of this stream lacks a field, or has one of the wrong type. Pass the "
            "provider's events unchanged, and all of them."
        ) from error


def _fields(event: Any) -> Block | None:
    """A copy of an event as a dict, or None if it says nothing new."""
    is_dict = isinstance(event, Mapping)
    kind = event.get("type") if is_dict else getattr(event, "type", None)
    if _IDLE.fullmatch(str(kind)):
        return None
    if kind == "chunk":  # an SDK's helper has wrapped the event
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


def _no_event(format: WireFormat | None) -> InvalidInputError:
    names = format.name if format else registry.NAMES
    return InvalidInputError(
        f"The stream gave something that is no event of {names}. "
        "Pass the stream of one model call, not its text or an agent's run. A whole response goes "
        "to `add_response`."
    )
