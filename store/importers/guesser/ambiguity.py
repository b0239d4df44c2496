"""Signs that a field was taken for what it is not, which show only over many records."""

import re
from typing import Any

from store.errors import InvalidInputError
from store.importers.files.json_files import decoded
from store.importers.guesser.cells import looks_like_data
from store.importers.guesser.layouts import PERSON, RecordLayout
from store.importers.lines import Line, is_blank
from store.importers.names import FIELDS, ROLES, fold, is_name, is_said, role_word

_SAMPLE = 100
_HOLDS_WORDS = ("content", "text", "answer", "output", "response", "result", "reply", "message")
_PARENTS = (
    *("parentId", "parent_id", "parentMessageId", "parent_message_id", "parent"),
    *("parentUuid", "parent_response_id"),
)
_NESTS = ("children", "replies", "responses", "thread")
_REPLY_LIKE = re.compile(r"(?!.*(to|id)).*(reply|response|answer).*")
_OUTPUT_LIKE = re.compile(r".*(reply|response|answer|result|output|generat|predict).*")
_HANDLE = re.compile(r"[\w.#@-]+", re.ASCII)
_MODEL = re.compile(r"[\w.:/-]+", re.ASCII)


class AmbiguityWatch:
    def __init__(self) -> None:
        self._heard_bot = False
        self._bots_extras: set[Any] = set()
        self._reply_beside_role: str | None = None
        self._prompts_are_names = True
        self._said_beside_name: tuple[str, str] | None = None
        self._text_beside_prompt: tuple[str, str] | None = None
        self._prompts_and_texts: list[tuple[str, str]] = []
        self._all_is_data = True
        self._data_field: str | None = None
        self._answered: dict[int, int] = {}  # hashes, of a parent and of the reply to it
        self._branch_field: str | None = None
        self._replies_are_data = True
        self._reply_path: tuple[str, str] | None = None  # a reply's field, and its words' key
        self._unread_reply: str | None = None
        self._replies_are_names = True
        self._first_pair: tuple[object, object] | None = None
        self._name_as_reply: tuple[str, str] | None = None  # the field, and what to give instead

    def see(self, record: dict[Any, Any], layout: RecordLayout, line: Line) -> None:
        """`line` is the record's, before a pair is split."""
        if self._all_is_data:
            self._see_data(record, layout)
        if self._replies_are_data and "reply" in layout.guessed:
            self._see_reply(record, layout.fields["reply"])
        if layout.paired and self._replies_are_names and role_word(layout.guessed.get("reply")):
            self._see_bots_name(record, layout)
        if line.metadata:
            self._see_extras(line, line.metadata, layout)
        if not layout.paired:
            is_news = line.metadata or not self._heard_bot
            if is_news and ROLES.get(role_word(line.role) or "") == "assistant":
                self._heard_bot = True
                self._bots_extras.update(line.metadata or ())
        elif layout.doubtful and "reply" in layout.guessed and role_word(line.role):
            self._reply_beside_role = layout.fields["reply"]
        elif layout.guessed.get("prompt") in PERSON and self._prompts_are_names:
            self._see_person(record, layout)
        elif layout.guessed.get("prompt") == "prompt" and len(self._prompts_and_texts) < _SAMPLE:
            self._see_prompt(record, layout)

    def check(self) -> None:
        if self._all_is_data and (name := self._data_field):
            raise InvalidInputError(
                f"The field {name!r} holds data, not words, in every record. Name the part that "
                f"was said, as in --field text={name}.INNER, or give --field text={name} to keep "
                "it whole. For pairs, write prompt= in place of text=."
            )
        if self._replies_are_data and self._reply_path:
            name, key = self._reply_path
            raise InvalidInputError(
                f"The field {name!r} holds data around the reply, in every record. Give --field "
                f"reply={name}.{key} for the words, or --field reply={name} to keep it whole."
            )
        if self._replies_are_names and self._name_as_reply:
            name, otherwise = self._name_as_reply
            raise InvalidInputError(
                f"The field {name!r} may name the bot or its model. If it holds the bot's answers, "
                f"give --field reply={name}; if not, {otherwise}."
            )
        if (name := self._unread_reply) and not self._heard_bot:
            raise InvalidInputError(
                f"No record is the bot's, but the field {name!r} may hold its answers. If it does, "
                f"give --field reply={name}. If not, name the message with --field text=NAME."
            )
        if name := self._branch_field:
            raise InvalidInputError(
                f"Going by the field {name!r}, some prompts have several replies, as when one is "
                f"regenerated. To import them all in the order listed, give --field reply_to={name}"
            )
        reply = self._reply_beside_role
        if reply and self._heard_bot and (fold(reply) == "reply" or reply in self._bots_extras):
            raise InvalidInputError(
                f"The bot has records of its own, yet a user's has the field {reply!r}. If it "
                f"holds the bot's answer, give --field reply={reply}; if not, --shape messages."
            )
        if self._prompts_are_names and self._said_beside_name:
            raise _which_prompt(*self._said_beside_name)
        if self._text_beside_prompt:  # a persona varies less than what is said, and a status too
            prompts, texts = map(set, zip(*self._prompts_and_texts, strict=True))
            if len(texts) >= len(prompts):
                raise _which_prompt(*self._text_beside_prompt)

    def _see_data(self, record: dict[Any, Any], layout: RecordLayout) -> None:
        """A bot may answer in JSON, but people do not always ask in it."""
        meaning = "prompt" if layout.paired else "text"
        text = record[layout.fields[meaning]] if meaning in layout.guessed else None
        self._all_is_data = isinstance(text, str) and looks_like_data(text)
        if self._all_is_data:
            self._data_field = str(layout.fields[meaning])

    def _see_reply(self, record: dict[Any, Any], name: Any) -> None:
        """Such as `str(chain.invoke(...))`, which has the answer under a key."""
        text = record[name]
        if is_blank(text):
            return
        data = decoded(text) if isinstance(text, str) and looks_like_data(text) else None
        texts = [k for k, v in data.items() if isinstance(v, str)] if type(data) is dict else []
        key = next((k for k in texts if fold(str(k)) in _HOLDS_WORDS), None)
        self._replies_are_data = key is not None
        self._reply_path = str(name), str(key)

    def _see_bots_name(self, record: dict[Any, Any], layout: RecordLayout) -> None:
        """A field such as `model` or `bot` holds either what the bot said, or what it is called."""
        name = layout.fields["reply"]
        value = record[name]
        if is_blank(value):
            return
        self._replies_are_names = is_name(value) and bool(_MODEL.fullmatch(value))
        others = (other for other in layout.extra if _OUTPUT_LIKE.fullmatch(fold(str(other))))
        if other := next((other for other in others if is_said(record[other])), None):
            self._name_as_reply = str(name), f"--field reply={other}"
        elif layout.doubtful:  # one word for an answer to everything
            prompt = record[layout.fields["prompt"]]
            first_prompt, first_value = self._first_pair = self._first_pair or (prompt, value)
            self._replies_are_names &= value == first_value
            if prompt != first_prompt:
                self._name_as_reply = str(name), "--shape messages"

    def _see_extras(self, line: Line, extras: dict[str, Any], layout: RecordLayout) -> None:
        if not extras.keys().isdisjoint(_PARENTS):
            self._see_parent(line, extras)
        if "text" not in layout.guessed:
            return
        for name in extras.keys() & _NESTS:
            first = extras[name][0] if isinstance(extras[name], list) else None
            if isinstance(first, dict) and layout.fields["text"] in first:
                raise InvalidInputError(
                    f"This message has further messages inside its field {name!r}. Save them as "
                    "one flat list or, to import only the outer ones, give --field "
                    f"text={layout.fields['text']}"
                )
        if not (self._heard_bot or self._unread_reply) and role_word(line.role):
            said = (name for name, value in extras.items() if is_said(value))
            self._unread_reply = next((n for n in said if _REPLY_LIKE.fullmatch(fold(n))), None)

    def _see_parent(self, line: Line, extras: dict[str, Any]) -> None:
        word = role_word(line.role or line.author)
        if line.is_bot or (word and ROLES.get(word, "assistant") == "assistant"):
            name = next(name for name in _PARENTS if name in extras)
            # The guesser reads its first records twice, which is no second reply.
            parent = hash((line.channel, line.place.rpartition("[")[0], str(extras[name])))
            if self._answered.setdefault(parent, hash(line.place)) != hash(line.place):
                self._branch_field = name

    def _see_person(self, record: dict[Any, Any], layout: RecordLayout) -> None:
        taken = layout.fields["prompt"]
        self._prompts_are_names = not is_said(record[taken])
        if _HANDLE.fullmatch(str(record[taken])):
            for name in layout.extra:
                if is_said(record[name]):
                    self._said_beside_name = taken, name

    def _see_prompt(self, record: dict[Any, Any], layout: RecordLayout) -> None:
        taken = layout.fields["prompt"]
        for name in layout.extra:
            text = record[name]
            if fold(str(name)) in FIELDS["text"] and isinstance(text, str) and not is_blank(text):
                self._text_beside_prompt = taken, name
                self._prompts_and_texts.append((str(record[taken])[-200:], text[-200:]))


def _which_prompt(taken: str, other: str) -> InvalidInputError:
    return InvalidInputError(
        f"Which field holds what the user said? Give --field prompt={taken} or "
        f"--field prompt={other}."
    )
