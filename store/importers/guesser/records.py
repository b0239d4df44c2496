"""The messages that a record with named fields holds."""

from collections.abc import Iterable
from typing import Any

from store.errors import InvalidInputError
from store.importers import chats, contents, names
from store.importers.files.json_files import decoded
from store.importers.formats import MESSAGE_FORMATS
from store.importers.guesser import cells
from store.importers.guesser.ambiguity import AmbiguityWatch
from store.importers.guesser.fields import line_of
from store.importers.guesser.layouts import RecordLayout, layout_of
from store.importers.lines import (
    BLANK_HALF,
    SCALARS,
    Line,
    NoHistoryError,
    is_blank,
    unwrap,
)
from store.importers.names import FIELDS, fold, role_word
from store.importers.options import Options
from store.importers.sources import MessageFormat, expecting
from store.importers.tools import CallPairing
from store.importers.values import Reading

# Where some libraries nest the message itself, and the fields that show that they did.
_ENVELOPES = {
    "data": ["content"],
    "message": ["content", "text", "message_id", "parts", "data", "call_id"],
    "message_data": ["content", "text", "call_id"],
    "kwargs": ["content"],
}
# A record with none of these keys is plain, as most are.
_SPECIAL_KEYS = frozenset(
    (*_ENVELOPES, *(mark for format in MESSAGE_FORMATS for mark in format.marks))
)


class Records:
    def __init__(self, options: Options, reading: Reading) -> None:
        self._shape = options.shape
        self._given = tuple((options.fields or {}).items())
        self._unused = {fold(name) for _, name in self._given if name}
        self._paths = [name for _, name in self._given if "." in name]
        self._reading = reading
        self._ambiguity = AmbiguityWatch()
        self._calls = CallPairing()
        self._formats = [f for f in MESSAGE_FORMATS if options.format in (None, f.name)]
        self._awaited = self._formats[0].title if options.format and self._formats else None

    def check(self) -> None:
        """Call when all is read, so that a mistyped name does not pass for an absent value."""
        if self._unused:
            raise InvalidInputError(f"No record has the field {min(self._unused)!r} of --field.")
        if self._awaited:
            raise NoHistoryError(f"It holds no {self._awaited}. Leave --format out.")
        self._ambiguity.check()

    def layout(self, keys: Iterable[Any]) -> RecordLayout | None:
        return layout_of(tuple(keys), self._given, self._shape)

    def is_record(self, value: object) -> bool:
        """Whether `value` is a message or a pair, rather than something that holds them."""
        if not isinstance(value, dict):
            return False
        format, record = self._opened(value)
        layout = self.layout(record)
        if format or layout is None:
            return bool(format)
        said = [record[layout.fields[m]] for m in ("text", "prompt", "reply") if m in layout.fields]
        if {"role", "author"} & layout.fields.keys() or layout.kind_fields:
            return not any(map(holds_messages, said))
        return all(isinstance(item, SCALARS) or self._is_content(item) for item in said)

    def is_spoken(self, value: dict[Any, Any]) -> bool:
        """Whether `value` is a record that also says who spoke."""
        format, record = self._opened(value)
        layout = self.layout(record)
        if format or layout is None:
            return bool(format)
        if layout.paired:
            return {"prompt", "reply"} <= layout.fields.keys()
        speakers = {"role", "author", "author_id", "is_bot", "is_user"} & layout.fields.keys()
        return bool(speakers) or any(role_word(record[name]) for name in layout.kind_fields)

    def is_answered(self, value: object) -> bool:
        """Whether `value` is a prompt in words with its reply, even one that is data."""
        layout = self.layout(value) if isinstance(value, dict) else None
        if not (isinstance(value, dict) and layout and {"prompt", "reply"} <= layout.fields.keys()):
            return False
        is_asked = isinstance(value[layout.fields["prompt"]], str)
        return is_asked and not cells.holds_conversation({"": value | {layout.fields["prompt"]: 0}})

    def _opened(self, record: dict[Any, Any]) -> tuple[MessageFormat | None, dict[Any, Any]]:
        """The record out of any envelope, and the library whose form it has."""
        if self._paths:
            inner = {path: _follow(record, path) for path in self._paths if path not in record}
            if found := {path: value for path, value in inner.items() if value is not None}:
                # What is around the named part is kept, under a name that has no meaning.
                outer = {path.partition(".")[0] for path in found}
                rest = {f"whole_{k}" if k in outer else k: value for k, value in record.items()}
                return None, rest | found
        if _SPECIAL_KEYS.isdisjoint(record):
            return None, record
        format = self._format_of(record)
        if format or "content" in record:
            return format, record
        for name, marks in _ENVELOPES.items():
            held = record.get(name)
            if isinstance(held, dict) and not held.keys().isdisjoint(marks):
                record = {key: value for key, value in record.items() if key != name} | held
                return self._format_of(record), record
        return None, record

    def _format_of(self, record: dict[Any, Any]) -> MessageFormat | None:
        marked = (format for format in self._formats if not format.marks.isdisjoint(record))
        return next((format for format in marked if format.fits(record)), None)

    def _is_content(self, value: object) -> bool:
        value = unwrap(value)
        return self.is_record(value) if isinstance(value, dict) else False

    def read(self, record: dict[Any, Any], place: str) -> list[Line]:
        format, record = self._opened(record)
        if format:
            single = format.split(record) if format.split else [record]
            return [self._read_named(format, each, place) for each in single]
        layout = layout_of(tuple(record), self._given, self._shape)
        if layout and layout.doubtful and not _is_pair(record, layout):
            given = tuple(choice for choice in self._given if choice[0] != "reply")
            if _is_reply_alone(record, layout):
                given = (*given, ("text", str(layout.fields["reply"])))
            layout = layout_of(tuple(record), given, "messages")
        if layout is None:
            raise unknown_fields(record)
        if layout.other_texts and is_blank(record[layout.fields["text"]]):
            layout = self._with_other_text(record, layout)
        self._reading.shapes.add(layout.shape)
        line = self._read_fields(record, layout, place)
        self._ambiguity.see(record, layout, line)
        if layout.paired:
            halves = _halves(line, record, layout)
            self._unprint(halves[-1])
            return halves
        if line.role != "user":
            self._unprint(line)
        if layout.uses_tools or line.role == "function":
            self._read_tools(line, record)
        return [line] if type(line.content) is str else contents.split_parts(line, self._calls)

    def _with_other_text(self, record: dict[Any, Any], layout: RecordLayout) -> RecordLayout:
        """Some programs fill `content` in one message and `text` in the next."""
        for name in layout.other_texts:
            if isinstance(record[name], str | list) and not is_blank(record[name]):
                given = (*self._given, ("text", str(name)))
                return layout_of(tuple(record), given, "messages") or layout
        return layout

    def _unprint(self, line: Line) -> None:
        """A bot that saved `str(response)` has its words inside a repr or a message's JSON."""
        if line.role != "user" and (words := cells.words_in_repr(line.content)) is not None:
            line.content = words
            self._reading.note("Of replies that were saved as an object's repr, the text was kept.")

    def _read_named(self, format: MessageFormat, record: dict[Any, Any], place: str) -> Line:
        self._reading.shapes.add(format.title)
        self._awaited = None
        with expecting(format.title, str):
            message, rest = format.read(record, self._calls)
        rest = rest | {"role": message.role, "content": ""}
        given = tuple(choice for choice in self._given if choice[0] not in ("text", "role"))
        self._unused -= {fold(str(name)) for name in record}
        layout = layout_of(tuple(rest), given, "messages")
        assert layout
        line = self._read_fields(rest, layout, place)
        line.content, line.wire, line.turn = message.content, message.wire, message.turn
        line.author = line.author or message.author
        line.message_id = line.message_id or message.message_id
        line.metadata = ((line.metadata or {}) | (message.metadata or {})) or None
        return line.with_names_as_text()

    def _read_tools(self, line: Line, record: dict[Any, Any]) -> None:
        answered = record.get("tool_call_id") or record.get("call_id")
        if _is_chat_completions(record, line):
            line.wire = record
        elif answered or (line.role == "function" and "parts" not in record):
            line.content = contents.result_of(line.content)
            self._calls.answer(line, answered)
        elif record.get("tool_calls") or record.get("function_call"):
            with expecting("a tool call", str):
                self._calls.make(line, contents.chat_calls(record))

    def _read_fields(self, record: dict[Any, Any], layout: RecordLayout, place: str) -> Line:
        if self._unused:
            self._unused -= {fold(str(name)) for name in layout.fields.values()}
        return line_of(record, layout, place)


def holds_messages(value: object) -> bool:
    value = unwrap(value)
    first = unwrap(value[0]) if isinstance(value, list) and value else None
    return isinstance(first, dict) and "role" in first


def unknown_fields(keys: Iterable[Any]) -> InvalidInputError:
    """An error holds no message's text, so a key that reads as something said is not listed."""
    shown = (key for key in map(str, list(keys)[:12]) if key.isidentifier() or names.is_name(key))
    listed = ", ".join(shown)
    return NoHistoryError(
        f"No field is known to hold a message{f' (there are: {listed})' if listed else ''}. Name "
        "them with --field text=NAME --field role=NAME, or --field prompt=NAME --field reply=NAME."
    )


def _is_chat_completions(record: dict[Any, Any], line: Line) -> bool:
    """Whether a call or a result is just as the API has it, so that it can be kept exactly."""
    if "role" not in record or line.content is not record.get("content"):
        return False
    if made := record.get("tool_calls"):
        calls = made if isinstance(made, list | tuple) else [None]
        return all(isinstance(c, dict) and "id" in c and str(c.get("type")) in c for c in calls)
    return bool(record.get("tool_call_id")) and isinstance(line.content, str)


def _follow(record: Any, path: str) -> Any:
    """The value that --field names as OUTER.INNER."""
    for step in path.split("."):
        record = unwrap(decoded(record))
        if isinstance(record, list) and step.isdigit():
            record = dict(enumerate(record)).get(int(step))
        else:
            record = record.get(step) if isinstance(record, dict) else None
    return record


def _is_pair(record: dict[Any, Any], layout: RecordLayout) -> bool:
    """Beside a plain `text`, a `reply` may be an id and `bot` a flag. The values tell."""
    fields = layout.fields
    role = role_word(record[fields["role"]]) if "role" in fields else None
    is_users = role is None or names.ROLES.get(role) == "user"
    if "reply" not in layout.guessed:
        return is_users
    if layout.guessed["prompt"] not in FIELDS["text"]:  # a text beside both halves
        if all(is_blank(record[n]) for n in layout.extra if fold(str(n)) in FIELDS["text"]):
            return True
        are_counts = all(str(record[fields[half]]).isdigit() for half in ("prompt", "reply"))
        return is_users and not (are_counts or (role and "content" in record))
    reply = record[fields["reply"]]
    if isinstance(reply, int) or str(reply).casefold() in ("true", "false"):
        return False
    if layout.guessed["reply"] == "bot" and reply in ("0", "1"):
        return False
    return "role" not in fields or (is_users and isinstance(reply, str) and not is_blank(reply))


def _is_reply_alone(record: dict[Any, Any], layout: RecordLayout) -> bool:
    """Some tables have a column for each half, and yet a row for each message."""
    fields = layout.fields
    role = role_word(record[fields["role"]]) if "role" in fields else None
    is_bots = role is not None and names.ROLES.get(role, "assistant") == "assistant"
    reply = record[fields["reply"]]
    is_words = isinstance(reply, str) and not role_word(layout.guessed.get("reply"))
    return is_bots and is_words and is_blank(record[fields["prompt"]])


def _halves(line: Line, record: dict[Any, Any], layout: RecordLayout) -> list[Line]:
    fields = layout.fields
    line.paired = True
    if "prompt" not in fields:
        line.role, line.content = "assistant", record[fields["reply"]]
        return [line]
    line.role, line.content = "user", record[fields["prompt"]]
    if layout.guessed.get("prompt") == "input" and isinstance(record.get("instruction"), str):
        # In Alpaca's form the input is only what the instruction is about, and often empty.
        line.content = chats.joined([record["instruction"], str(line.content or "")], "\n\n")
    if "reply" not in fields:
        return [line]
    # The person stays on the reply, for now, because the channel may be named after them.
    reply = line.beside(record[fields["reply"]])
    reply.role, reply.reply_to = "assistant", line.message_id
    for half, other in ((line, reply), (reply, line)):
        if is_blank(other.content):
            blank = other.content if isinstance(other.content, str) else None
            half.metadata = (half.metadata or {}) | {BLANK_HALF: blank}
    return [line, reply]
