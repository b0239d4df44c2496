"""Which field of a record means what, going by the names alone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from store.importers import names
from store.importers.names import FIELDS, fold

# On their own these hold what a person said, but in a wider record they may say who it was.
PERSON = ("user", "you", "me")


@dataclass(frozen=True)
class RecordLayout:
    """The record's own name for each meaning, and the fields that have none."""

    fields: dict[str, Any]
    extra: tuple[Any, ...]
    shape: str
    paired: bool
    doubtful: bool  # it has the names of a pair, but may be one message
    clock_field: Any  # a time of day, kept apart from its date
    kind_fields: tuple[Any, ...]
    uses_tools: bool
    guessed: dict[str, str]  # the folded names of the fields that the user did not choose
    other_channels: dict[str, Any]  # by folded name
    other_texts: tuple[Any, ...]  # where the words may be, if the text's field is blank


class _Fields:
    """Deals out a record's fields among the meanings, the user's choices first."""

    def __init__(self, keys: tuple[Any, ...], given: tuple[tuple[str, str], ...]) -> None:
        self.free = {fold(str(key)): key for key in reversed(keys)}
        self.taken = {m: self.free.pop(fold(name)) for m, name in given if fold(name) in self.free}
        self.settled = {meaning for meaning, name in given if not name} | self.taken.keys()

    def take(self, meaning: str, candidates: Iterable[str]) -> bool:
        if meaning not in self.settled and meaning not in self.taken:
            name = next((name for name in candidates if name in self.free), None)
            if name:
                self.taken[meaning] = self.free.pop(name)
        return meaning in self.taken

    def take_halves(self) -> bool:
        """Find a prompt and a reply. Says whether there is a plain text field too, or as one."""
        texts = [name for name in FIELDS["text"] if name in self.free]
        # Beside these, `model` is no reply.
        prompts = (name for name in FIELDS["prompt"] if not name.startswith(("user", "human")))
        names_model = texts or any(name in self.free for name in prompts)
        replies = (name for name in FIELDS["reply"] if not (name == "model" and names_model))
        has_reply = self.take("reply", replies)
        if texts and not has_reply:
            return False
        self.take("prompt", (*FIELDS["prompt"], *(texts or PERSON)))
        return bool(texts) and "prompt" not in self.settled


@lru_cache(maxsize=256)
def layout_of(
    keys: tuple[Any, ...], given: tuple[tuple[str, str], ...], shape: str | None
) -> RecordLayout | None:
    dealt = _Fields(keys, given)
    fields, free = dealt.taken, dealt.free
    doubtful = shape != "messages" and "text" not in fields and dealt.take_halves()
    paired = "prompt" in fields or "reply" in fields
    if paired:
        dealt.take("reply", FIELDS["text"])
    else:
        dealt.take("text", FIELDS["text"])
    for meaning in FIELDS:
        if meaning not in ("text", "prompt", "reply"):
            dealt.take(meaning, FIELDS[meaning])

    uses_tools = any(name in keys for name in names.TOOL_FIELDS)
    if paired and free and not ("prompt" in fields and "reply" in fields):
        return None  # any of the unknown fields might be the missing half
    if not paired and (shape == "pairs" or not ("text" in fields or uses_tools)):
        return None
    clock = free.pop("time", None) if fold(str(fields.get("time"))) == "date" else None
    extra = tuple(key for key in keys if key not in (*fields.values(), clock))
    guessed = {m: fold(str(name)) for m, name in fields.items() if m not in dealt.settled}
    return RecordLayout(
        fields,
        extra=extra,
        shape=_describe(fields, paired),
        paired=paired,
        doubtful=doubtful and shape is None,
        clock_field=clock,
        kind_fields=tuple(free[n] for n in names.KINDS if n in free and "role" not in fields),
        uses_tools=uses_tools,
        guessed=guessed,
        other_channels={
            n: free[n] for n in FIELDS["channel"] if n in free and "channel" in guessed
        },
        other_texts=tuple(free[n] for n in FIELDS["text"] if n in free and "text" in guessed),
    )


def _describe(fields: Mapping[str, Any], paired: bool) -> str:
    shown = ("prompt", "reply") if paired else ("role", "author", "text", "is_bot")
    listed = ", ".join(str(fields[meaning]) for meaning in shown if meaning in fields)
    return f"{'pairs' if paired else 'messages'} ({listed})"
