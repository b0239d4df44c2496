"""Telling a group's speakers apart. This depends on who else is in the window."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from store import tokens
from store.context import speakers
from store.context.steps import Step, text_length
from store.providers.parts import TextPart


def labelled(steps: Sequence[Step]) -> list[Step]:
    """The steps of a group's window, in which two people of one name are told apart."""
    spoken: list[speakers.Spoken] = []
    for step in steps:
        if step.role == "user":
            spoken.append(step.messages[0])
            if step.heading and step.heading.speaker and step.heading.quoted:
                spoken.append(step.heading.quoted)
    authors = {each.author for each in spoken}
    if None in authors and len(authors) > 1:
        names = {speakers.likeness(speakers.name(author)) for author in authors if author}
        steps = [_with_no_author(step, names) for step in steps]
    labels = speakers.labels(spoken)
    if not labels:
        return list(steps)
    return [_requoted(_relabelled(step, labels), labels) for step in steps]


def _with_no_author(step: Step, names: set[str]) -> Step:
    """A message with no author is labelled only if it could pass for one of these speakers'."""
    if step.role != "user" or step.messages[0].author is not None:
        return step
    parts, start = [], len(str(step.heading or ""))
    for part in step.parts:
        if isinstance(part, TextPart):
            heading, text, start = part.text[:start], part.text[start:], 0
            if names & speakers.claimed(text):
                part = part._replace(text=heading + speakers.UNNAMED + speakers.quoted(text))
        parts.append(part)
    added = text_length(parts) - text_length(step.parts)
    return replace(step, parts=parts, tokens=step.tokens + added) if added else step


def _relabelled(step: Step, labels: Mapping[int, str]) -> Step:
    if step.seq not in labels or step.messages[0].role != "user":
        return step
    label, name = labels[step.seq], speakers.name(step.messages[0].author)
    parts, start = [], len(str(step.heading or ""))
    for part in step.parts:
        if isinstance(part, TextPart):
            text = part.text[:start] + part.text[start:].replace(name, label, 1)
            part, start = part._replace(text=text), 0
        parts.append(part)
    count = step.tokens + tokens.count_recurring(label[len(name) :]) * len(parts)
    return replace(step, parts=parts, tokens=count)


def _requoted(step: Step, labels: Mapping[int, str]) -> Step:
    if not (step.heading and step.heading.quoted and step.heading.quoted.seq in labels):
        return step
    heading = step.heading._replace(speaker=labels[step.heading.quoted.seq])
    old, new = str(step.heading), str(heading)
    first, text = next((n, part) for n, part in enumerate(step.parts) if isinstance(part, TextPart))
    if not text.text.startswith(old):  # it was cut, and names nobody in full
        return step
    parts = list(step.parts)
    parts[first] = text._replace(text=new + text.text[len(old) :])
    count = step.tokens + tokens.count(new) - tokens.count(old)
    return replace(step, parts=parts, tokens=count, heading=heading)
