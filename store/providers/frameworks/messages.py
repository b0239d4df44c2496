"""A request for a framework to send, which writes each provider's form itself.

It gets the same repairs as a request that we write. A message that came from this framework, and
needed none, goes back as it came. Any other is given as its text, calls and attachments, and
OpenAI's reasoning.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple

from store.providers import registry
from store.providers.entries import Entry, Target
from store.providers.families import model_family
from store.providers.interface import Framework, Provider
from store.providers.media import attachments, links
from store.providers.openai_responses import items
from store.providers.parts import (
    Attachment,
    CallPart,
    ImagePart,
    OpaquePart,
    Part,
    ResultPart,
    TextPart,
    ThinkingPart,
    arguments_text,
    calls_in,
    is_blank,
    words,
)
from store.providers.requests import rendering
from store.providers.requests.rules import MediaLimits
from store.values import Block, Message, Role


class FrameworkMessage(NamedTuple):
    """A user's message, a reply, or the result of one call."""

    role: Role
    parts: Sequence[Part]
    own: list[Block] | None = None  # the framework's own blocks, if those are to be sent
    thinks: bool = False  # whether the thinking among its own blocks is to be sent too
    source: Message | None = None
    this_request_only: bool = False
    as_items: bool = False  # whether its parts are OpenAI's items, with reasoning among them


class _Route(NamedTuple):
    """Which framework sends a request, and to which API."""

    framework: Framework
    api: Provider
    target: Target
    limits: MediaLimits
    sent: set[str]  # the seals of the blocks that our own request to that API would hold


def messages_for(
    name: str, api: str, entries: Sequence[Entry], target: Target
) -> list[FrameworkMessage]:
    """The messages for the framework `name` to send to `api`."""
    format, repaired, target, rules = rendering.prepared(api, entries, target)
    stored = {entry.messages[0].seq: entry for entry in entries if entry.messages}
    sent: set[str] = set()
    if any(_seals(entry.parts) for entry in repaired if not entry.plain):
        sent = set(_seals_in(format.render(repaired, target, rules)))
    framework = next(each for each in registry.FRAMEWORKS if each.name == name)
    route = _Route(framework, format, target, rules.media, sent)
    found: list[FrameworkMessage] = []
    for entry, answerer in zip(repaired, _answerers(repaired), strict=True):
        source = entry.messages[0] if entry.messages else None
        before = stored[source.seq] if source else entry
        parts = [*_plainly(entry)]
        own = _own_blocks(before, route.framework)
        own = own if own and _may_go_back(before, entry, answerer, route) else None
        is_reasoned = format.has_items and items.has_reasoning(entry.parts)
        if not own and is_reasoned and _seals(entry.parts) <= sent:
            found.append(FrameworkMessage(entry.role, entry.parts, source=source, as_items=True))
        elif own or parts:
            thinks = _seals(before.parts) <= sent and all(map(_is_signed, before.parts))
            found.append(
                FrameworkMessage(
                    entry.role, parts, deepcopy(own), thinks, source, entry.this_request_only
                )
            )
        for old, result in zip(before.results, entry.results, strict=False):
            raw = old.raw if _is_intact(old, result, answerer, route) else None
            found.append(FrameworkMessage("tool", [result], [deepcopy(raw)] if raw else None))
    return found


def _answerers(entries: Sequence[Entry]) -> list[str | None]:
    """For each entry, the model of the next reply that names one."""
    models = [entry.model for entry in entries]
    for index in reversed(range(len(models) - 1)):
        models[index] = models[index] or models[index + 1]
    return models


def _plainly(entry: Entry) -> Iterator[Part]:
    for part in entry.parts:
        if isinstance(part, TextPart | CallPart | Attachment):
            yield part
        elif isinstance(part, OpaquePart) and part.text and entry.role == "user":
            yield TextPart(part.text)  # such as a search result


def _own_blocks(entry: Entry, framework: Framework) -> list[Block] | None:
    """The stored blocks, if they are this framework's and the window shows them unchanged."""
    content = entry.messages[0].content if entry.format == framework.stored else ""
    if isinstance(content, str):
        return None
    return content if framework.read(content) == [*entry.parts] else None


def _may_go_back(before: Entry, after: Entry, answerer: str | None, route: _Route) -> bool:
    """Whether a message needs no repair, apart from leaving its thinking out."""
    if before.role == "user":
        return all(_is_sendable(part, answerer, route) for part in before.parts)
    return (
        model_family(before.model) == model_family(route.target.model)
        and all(
            _is_sendable(part, answerer, route)
            for part in before.parts
            if isinstance(part, Attachment)
        )
        and _calls(before) == _calls(after)
        and bool(words(before.parts).strip()) == bool(words(after.parts))
        and all(arguments_text(call) == call.arguments for call in calls_in(after.parts))
        and len(_providers_own(before.parts)) == len(_providers_own(after.parts))
        and _seals(part for part in after.parts if isinstance(part, OpaquePart)) <= route.sent
    )


def _is_intact(before: ResultPart, after: ResultPart, answerer: str | None, route: _Route) -> bool:
    """The same for a tool's result."""
    return (
        before.format == route.framework.stored
        and before.id == after.id
        and route.framework.read([before.raw or {}]) == [before]
        and all(_is_sendable(part, answerer, route) for part in before.parts)
    )


def _is_sendable(part: Part, answerer: str | None, route: _Route) -> bool:
    """Whether the framework can send a part as it is. It was written for the model `answerer`."""
    is_apis_own = part.format == route.api.stored
    if not isinstance(part, TextPart) and _are_apart(answerer, route.target.model):
        return False
    if not isinstance(part, Attachment):
        return not is_blank(part) and (is_apis_own or part.format in (None, route.framework.stored))
    media = part.media
    if media.held:
        return isinstance(part, route.limits.uploads)
    if isinstance(part, ImagePart) or not media.url or links.is_dead(media.url, route.target.now):
        return False  # these are fitted to the model
    types = route.limits.links
    if route.framework.downloads:
        types |= route.limits.file_types | {attachments.PDF}
    return is_apis_own or _medium(media.type) in map(_medium, types)


def _are_apart(*models: str | None) -> bool:
    """Whether these models are known to be of different makers."""
    return len({name.partition("-")[0] for name in map(model_family, models) if name}) > 1


def _medium(type: str) -> str:
    """A link's exact type is often unknown."""
    kind = type.partition("/")[0]
    return kind if kind in ("image", "audio", "video") else "document"


def _calls(entry: Entry) -> list[tuple[str, str, str]]:
    return [(call.id, call.name, call.arguments) for call in calls_in(entry.parts)]


def _providers_own(parts: Iterable[Part]) -> list[Part]:
    said = (part for part in parts if not is_blank(part))
    return [
        part
        for part in said
        if part.format and isinstance(registry.of_stored(part.format), Provider)
    ]


def _is_signed(part: Part) -> bool:
    return not isinstance(part, ThinkingPart) or part.raw is not None


def _seals(parts: Iterable[Part]) -> set[str]:
    """What tells apart those blocks that a renderer may leave out."""
    sealed = (part for part in _providers_own(parts) if isinstance(part, ThinkingPart | OpaquePart))
    return set(_seals_in(part.raw or {} for part in sealed))


def _seals_in(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case {"role": "assistant", "content": list(inner)}:
                yield from _seals_in(inner)
            case {"tool_use_id": id, "content": found}:
                # A repair may take something out of a server tool's result.
                yield json.dumps([id, found])
            case (
                {"signature": str(seal)}
                | {"data": str(seal)}
                | {"id": str(seal)}
                | {"reasoningContent": {"reasoningText": {"signature": str(seal)}}}
            ):
                yield seal
