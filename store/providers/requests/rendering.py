"""From a window's entries to the messages of a request."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from store.providers import registry
from store.providers.entries import Entry, Target, system_text
from store.providers.interface import Provider
from store.providers.parts import Part, ThinkingPart
from store.providers.requests import prefixes
from store.providers.requests.repairs import repaired, with_system_in_question
from store.providers.requests.rules import MediaLimits, Rules, rules_for, serves
from store.values import Block, ModelCall


def render(
    name: str, entries: Sequence[Entry], target: Target, kept: dict[str, list[Block]] | None = None
) -> list[Block]:
    """The caller may change the result. If that takes a copy, the original goes into `kept`."""
    provider, entries, target, rules = prepared(name, entries, target)
    if not rules.system_after_results and target.system and entries and entries[-1].results:
        entries = with_system_in_question(entries, system_text(target.system))
        target = target._replace(system="")
    messages = provider.render(entries, target, rules)
    if all(entry.plain for entry in entries):
        return messages
    if kept is not None:
        kept[name] = messages
    return [*map(_copied, messages)]  # stored blocks are shared with the context


def _copied(value: Any) -> Any:
    """`copy.deepcopy` takes several times as long."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else _copied(item) for key, item in value.items()}
    return [*map(_copied, value)] if isinstance(value, list) else value


def prepared(
    name: str, entries: Sequence[Entry], target: Target
) -> tuple[Provider, list[Entry], Target, Rules]:
    """If the target names no model, the request is taken to be for the one that replied last."""
    provider = registry.provider(name)
    guessed = target.model is None
    if guessed and (model := _last_model(entries, provider)):
        target = target._replace(model=model)
    rules = rules_for(provider.rules, target.model, guessed=guessed)
    if target.alternate:
        rules = replace(rules, alternate=True, user_first=True, after_results=())
    elif target.keeps_turns:
        rules = replace(rules, alternate=False, user_first=False, system_after_results=True)
    return provider, repaired(entries, provider.stored, target, rules), target, rules


def _last_model(entries: Sequence[Entry], provider: Provider) -> str | None:
    """A reply in plain text does not show which API it came from, so its model's name must."""
    for entry in reversed(entries):
        if entry.role != "assistant" or not (model := entry.model):
            continue
        if entry.format == provider.stored or (entry.plain and serves(provider.rules, model)):
            return model
    return None


def fingerprint(thinking: Part, request_in: Callable[[str], list[Block]], target: Target) -> str:
    """Of the request that a reply with this bound thinking was made from."""
    provider = registry.provider(thinking.format)
    return prefixes.fingerprint(request_in(provider.name), target, provider.is_thinking)


def replayed_thinking(
    turn: ModelCall, last: Part, request_in: Callable[[str], list[Block]]
) -> list[Part]:
    """The bound thinking that was in the request for this turn. `last` is the window's last."""
    provider = registry.provider(last.format)
    if turn.provider != provider.host and not serves(provider.rules, turn.usage.model or ""):
        return []
    blocks = [block for each in request_in(provider.name) for block in each["content"]]
    return [ThinkingPart(raw=block) for block in blocks if provider.is_thinking(block)]


def likely_media(model: str | None) -> list[MediaLimits]:
    """The limits of each API that a model is usually reached through."""
    tables = (provider.rules for provider in registry.PROVIDERS)
    return [rules_for(each, model).media for each in tables if model is None or serves(each, model)]


@lru_cache(maxsize=256)
def widest_media(model: str | None) -> MediaLimits:
    """The most bytes that any of those APIs takes."""
    likely = likely_media(model)
    return MediaLimits(
        image_bytes=max(limits.image_bytes for limits in likely),
        request_bytes=max(limits.request_bytes for limits in likely),
    )
