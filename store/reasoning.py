"""Reasoning that a local server leaves in a reply's text, such as `<think>...</think>`."""

import re

_TAGGED = re.compile(
    r"\s*<(think|thinking|thought|reasoning)>.*?(</\1>|\Z)|\s*\[THINK].*?(\[/THINK]|\Z)", re.DOTALL
)
# Some chat templates write the opening tag themselves, so the reply has only the closing one.
_CLOSING_LINE = re.compile(r"^</think>$", re.MULTILINE)


def may_have_reasoning(text: str) -> bool:
    """A quick test, for every reply of every context."""
    return "<" in text or "[" in text


def without_reasoning(text: str) -> str:
    """What follows the reasoning that a text starts with. Empty if the reasoning never ends."""
    closed = "</think>" in text and not _TAGGED.match(text) and _CLOSING_LINE.search(text)
    end = closed.end() if closed else 0
    while found := _TAGGED.match(text, end):
        end = found.end()
    return text[end:].lstrip() if end else text
