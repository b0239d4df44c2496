"""From a window's entries to the messages of a request."""

from collections.abc import Sequence
from dataclasses import replace

from store.providers import registry
from store.providers.entries import Entry, Target
from store.providers.interface import Format
from store.providers.parts import Part, ThinkingPart, is_prefix_bound
from store.providers.requests import families, prefixes
from store.providers.requests.repairs import repaired
from store.values import Block, ModelCall


def render(name: str, entries: Sequence[Entry], target: Target) -> list[Block]:
    format, entries, target, rules = prepared(name, entries, target)
    assert format.render
    return format.render(entries, target, rules)


def prepared(
    name: str, entries: Sequence[Entry], target: Target
) -> tuple[Format, list[Entry], Target, families.Accepts]:
    """If the target names no model, the request is taken to be for the one that replied last."""
    format = registry.named(name)
    guessed = target.model is None
    if guessed and (model := _last_model(entries, format)):
        target = target._replace(model=model)
    rules = families.accepts(name, target.model, guessed=guessed)
    if target.alternate or (rules.alternate and not rules.user_first):
        rules = replace(rules, alternate=True, user_first=True, after_results=())
    return format, repaired(entries, format.stored, target, rules), target, rules


def _last_model(entries: Sequence[Entry], format: Format) -> str | None:
    """A reply in plain text does not show which API it came from, so its model's name must."""
    for entry in reversed(entries):
        if entry.role != "assistant" or not (model := entry.model):
            continue
        if entry.format == format.stored or (entry.plain and families.serves(format.name, model)):
            return model
    return None


def fingerprint(thinking: Part, entries: Sequence[Entry], target: Target) -> str:
    """Of the request that a reply with this bound thinking was made from."""
    name = registry.of_stored(thinking.format).name
    return prefixes.fingerprint(render(name, entries, target), target)


def replayed_thinking(turn: ModelCall, entries: Sequence[Entry], target: Target) -> list[Part]:
    """The bound thinking that was in the request for this turn."""
    *_, last = (part for entry in entries for part in entry.parts if is_prefix_bound(part))
    format = registry.of_stored(last.format)
    if turn.provider != format.provider and families.family(turn.usage.model) != "claude":
        return []
    blocks = [block for each in render(format.name, entries, target) for block in each["content"]]
    return [ThinkingPart(raw=block) for block in blocks if prefixes.is_thinking(block)]
