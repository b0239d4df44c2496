"""Finds the conversations in nested data, and gives each its channel."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from store import inputs
from store.errors import InvalidInputError
from store.importers.guesser import shapes, strings, tuples
from store.importers.guesser.records import Records, holds_messages, unknown_fields
from store.importers.lines import SCALARS, Line, as_id, at_place, unwrap
from store.importers.names import (
    FIELDS,
    ID_DIGITS,
    NOT_CHAT,
    TABLES,
    WRAPPER,
    fold,
    is_number,
    role_word,
)
from store.importers.options import Options
from store.importers.values import ChatDetails, Reading

_MAX_NAMED = 10
_WRAPPERS = 3  # how many dicts may lie between a status and the messages
_STREAMLIT = {"past": "prompt", "generated": "reply"}  # as streamlit-chat's examples name them


class _Position(str):
    """A step into a list, which names a channel only together with the steps before it."""


@dataclass
class FoundChat:
    place: str
    path: tuple[str, ...]
    items: list[Any]
    channel: str | None = None  # None: the records say, or else the file's name does
    guild_id: str | None = None
    heading: ChatDetails | None = None
    has_roles: bool = False
    repeated: int = 0  # how many of its items an earlier copy of it had
    is_table: bool = False  # its key, such as "rows", counts only for records that name no channel


class Tree:
    """One piece of data. Its lists are copied at once, since a live bot goes on changing them."""

    def __init__(self, options: Options, reading: Reading, stem: str) -> None:
        self._options = options
        self._reading = reading
        self._stem = stem
        self.records = Records(options, reading)
        self._members: dict[tuple[bool, int], list[str]] = {}  # by `has_roles` and length
        self.doubt: InvalidInputError | None = None
        self._saved: dict[str, tuple[int, int]] = {}  # a channel's last length, and `_ends`

    def conversations(
        self, data: object, place: str = "", position: int | None = None
    ) -> list[FoundChat]:
        """`position` is that of `data` among the lines of a file."""
        path = () if position is None else self._step(unwrap(data), (), position)
        found = list(self._search(data, place, path, 0))
        self._name_channels(found)
        for conversation in found:
            self._drop_repeated(conversation)
        return found

    def _drop_repeated(self, conversation: FoundChat) -> None:
        """Some bots log the whole conversation again after every turn."""
        key, items = conversation.channel, conversation.items
        if key is None or any(isinstance(step, _Position) for step in conversation.path):
            return
        length, ends = self._saved.get(key, (0, 0))
        if 1 < length < len(items) and _ends(items[:length]) == ends:
            conversation.repeated = length
            self._reading.skip("repeats, where a conversation was saved again as it grew", length)
        self._saved[key] = len(items), _ends(items)

    def learn_tuples(self, conversations: list[FoundChat]) -> None:
        rows = defaultdict(list)
        places: dict[tuple[bool, int], str] = {}
        for conversation in conversations:
            found = [item for item in conversation.items if isinstance(item, list) and item]
            conversation.has_roles = tuples.has_roles(found)
            for item in found:
                if (kind := (conversation.has_roles, len(item))) not in self._members:
                    rows[kind].append(item)
                    places.setdefault(kind, conversation.place)
        for kind, alike in rows.items():
            try:
                self._members[kind] = tuples.name_members(alike, self._options, self._reading)
            except InvalidInputError as error:
                raise at_place(places[kind], error) from None

    def lines(self, conversation: FoundChat) -> Iterator[Line]:
        key = conversation.channel
        # Under a person's id, it is their history wherever they spoke.
        is_under_id = any(map(shapes.may_be_id, conversation.path))
        records_decide = not is_under_id and (self._options.fields or {}).get("channel")
        named = set()
        for index, item in islice(enumerate(conversation.items), conversation.repeated, None):
            place = f"{conversation.place}[{index}]"
            for line in self.read_item(item, place, conversation.has_roles):
                if conversation.is_table:
                    line.fallback = line.fallback or key
                elif key and not (line.channel and records_decide):
                    if line.channel not in (None, key):
                        named.add(line.channel)
                        line.metadata = {"channel": line.channel} | (line.metadata or {})
                    line.channel, line.in_session = key, False
                line.guild_id = line.guild_id or conversation.guild_id
                line.heading = conversation.heading
                yield line
        if len(named) > 1 and not is_under_id:
            problem = (
                "These records name several channels. To put each in its own, give --field "
                f"channel=NAME with their field's name; to keep them in {key!r}, --field channel="
            )
            raise at_place(conversation.place, InvalidInputError(problem))

    def read_item(self, item: object, place: str, has_roles: bool = False) -> list[Line]:
        try:
            if not item:
                return [Line(place, None, role="user")]
            if isinstance(item, list) and (members := self._members.get((has_roles, len(item)))):
                item = dict(zip(members, item, strict=True))
            if not isinstance(item, dict):
                raise InvalidInputError(
                    f"Among the messages is a {type(item).__name__} that names no speaker. "
                    "Remove it, or give it the shape of the others."
                )
            return self.records.read(item, place)
        except InvalidInputError as error:
            raise at_place(place, error) from None

    def is_item(self, value: object) -> bool:
        """Whether `value` is one message or one pair."""
        if not isinstance(value, list):
            return self.records.is_record(value)
        members = [unwrap(member) for member in value]
        if len(members) < 2 or not any(isinstance(member, str) for member in members):
            return False
        is_turns = len(members) > 5 or self._options.shape == "alternating"
        if is_turns and all(isinstance(member, str) for member in members):
            return False
        return bool(role_word(members[0])) or not any(map(self._holds_items, members))

    def _holds_items(self, value: object) -> bool:
        if isinstance(value, dict):
            return any(isinstance(unwrap(v), list) and self._holds_items(v) for v in value.values())
        return (
            isinstance(value, list | tuple)
            and any(
                isinstance(item, list) or (isinstance(item, dict) and "type" not in item)
                for item in map(unwrap, value[:1])
            )
        ) or value == []

    def _search(
        self, value: object, place: str, path: tuple[str, ...], depth: int
    ) -> Iterator[FoundChat]:
        if depth > inputs.MAX_DEPTH:
            raise InvalidInputError(
                f"The data holds itself, or is nested deeper than {inputs.MAX_DEPTH} levels."
            )
        is_lone_tuple = isinstance(value, tuple) and path and is_number(path[-1])
        value = unwrap(value)
        if is_lone_tuple and self.is_item(value):  # only the last exchange is kept
            yield FoundChat(place, path, [value])
        elif isinstance(value, dict) and value:
            yield from self._search_dict(value, place, path, depth)
        elif isinstance(value, list) and value:
            yield from self._search_list([unwrap(item) for item in value], place, path, depth)
        elif isinstance(value, dict | list):
            self._reading.skipped["empty conversations"] += 1
        else:
            self._leave(path)

    def _search_dict(
        self, value: dict[Any, Any], place: str, path: tuple[str, ...], depth: int
    ) -> Iterator[FoundChat]:
        children = {key: unwrap(child) for key, child in value.items()}
        if columns := self._columns(children, place):
            yield FoundChat(place, path, columns)
        elif self._is_lone_record(value):
            yield FoundChat(place, path, [value])
        elif self._are_numbered(children, path):
            yield FoundChat(place, path, list(children.values()))
        else:
            value = shapes.with_last_reply(value)
            children = {key: unwrap(child) for key, child in value.items()}
            has_history = any(
                shapes.is_history(str(k)) and isinstance(c, list) for k, c in children.items()
            )
            title = children.get("title")
            heading = ChatDetails(title) if has_history and isinstance(title, str) else None
            for key, child in value.items():
                step = "/".join(map(str, key)) if isinstance(key, tuple) else str(key)
                if self._is_aside(step, children[key], has_history, path):
                    self._leave((*path, step))
                elif not (heading and key == "title"):
                    inner = f"{place}[{step!r}]"
                    for found in self._search(child, inner, (*path, step), depth + 1):
                        if len(found.path) == len(path) + 1:
                            found.heading = heading
                        yield found

    def _is_aside(self, key: str, child: object, has_history: bool, path: tuple[str, ...]) -> bool:
        """Tags, a copy of the last message and the like, which are kept beside a conversation."""
        if is_number(key) or not (has_history or path):
            return False
        if isinstance(child, dict):
            return has_history and self._is_lone_record(child)
        is_named_so = bool(NOT_CHAT.fullmatch(fold(key)))
        if shapes.are_labels(child):
            return is_named_so or (has_history and not WRAPPER.fullmatch(fold(key)))
        # Among a guild's channels, one may well be called "notes" or "links".
        are_channels = not has_history and (
            is_number(path[-1]) or WRAPPER.fullmatch(fold(path[-1]))
        )
        return is_named_so and not (are_channels or holds_messages(child))

    def _is_lone_record(self, value: Any) -> bool:
        """Settings beside a conversation, such as a prompt and a name, can look like a record."""
        if not self.records.is_record(value):
            return False
        # A server's answer wraps its data so: {"msg": "ok", "data": {"messages": [...]}}.
        return not shapes.has_history(value, 0 if self.records.is_spoken(value) else _WRAPPERS)

    def _are_numbered(self, children: dict[Any, Any], path: tuple[str, ...]) -> bool:
        """Messages kept by number, id or time, as opposed to one last pair for each person."""
        if not all(map(self._is_lone_record, children.values())):
            return False
        first = next(iter(children.values()))
        layout = self.records.layout(first)
        keyed = any(not WRAPPER.fullmatch(fold(step)) for step in path)
        return keyed or not (layout and layout.paired) or str(next(iter(children))) in ("0", "1")

    def _columns(self, children: dict[Any, Any], place: str) -> list[dict[Any, Any]] | None:
        """Rows for lists kept side by side, such as {"prompts": [...], "replies": [...]}."""
        columns = {
            _STREAMLIT.get(key) or str(key).replace("ies", "y").removesuffix("s"): column
            for key, column in children.items()
            if isinstance(column, list) and all(isinstance(cell, SCALARS) for cell in column)
        }
        if len(columns) < max(2, len(children)) or self.records.layout(columns) is None:
            return None
        if len({len(column) for column in columns.values()}) > 1:
            problem = "These lists differ in length, so their items cannot be matched."
            raise at_place(place, InvalidInputError(problem))
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _search_list(
        self, items: list[Any], place: str, path: tuple[str, ...], depth: int
    ) -> Iterator[FoundChat]:
        if all(isinstance(item, str) for item in items):
            if records := strings.read(items, self._options):
                yield FoundChat(place, path, records)
                return
            problem = (
                "Nothing says who wrote each of these strings. If the user and the bot take "
                "turns, user first, give --shape alternating."
            )
            self._leave(path, at_place(place, InvalidInputError(problem)))
        elif any(map(self.is_item, items)):
            yield FoundChat(place, path, items)
        elif all(isinstance(item, SCALARS) for item in items):
            self._leave(path)
        elif all(map(self.records.is_answered, items)):
            yield FoundChat(place, path, items)
        elif wrapped := self._unwrapped(items):
            yield FoundChat(place, path, wrapped)
        elif all(map(shapes.is_flat_dict, items)):
            self._leave(path, at_place(f"{place}[0]", unknown_fields(items[0])))
        else:
            for index, item in enumerate(items):
                if shapes.is_key_and_value(item):
                    step, item = (*path, str(item[0])), item[1]
                else:
                    step = self._step(item, path, index + 1)
                yield from self._search(item, f"{place}[{index}]", step, depth + 1)

    def _unwrapped(self, items: list[Any]) -> list[Any] | None:
        """The messages of a list in which each has a wrapper: [{"turn": {"role": ...}}, ...]."""
        records = []
        for item in items:
            if not isinstance(item, dict) or not isinstance(self._step(item, (), 0)[0], _Position):
                return None
            outer = {key: unwrap(child) for key, child in item.items()}
            keys = [key for key, child in outer.items() if self._is_lone_record(child)]
            if len(keys) != 1:
                return None
            inner = outer.pop(keys[0])
            # Tools or sources may lie beside the message. Further messages make it no wrapper.
            is_beside = self.records.is_spoken(inner) and not self._has_items(outer)
            if not (is_beside or shapes.is_flat_dict(outer)):
                return None
            records.append(outer | inner)
        return records

    def _has_items(self, value: dict[Any, Any]) -> bool:
        lists = (child for child in value.values() if isinstance(child, list))
        firsts = (unwrap(item) for child in lists for item in child[:1])
        return shapes.has_history(value, _WRAPPERS) or any(
            self.records.is_spoken(item) if isinstance(item, dict) else self.is_item(item)
            for item in firsts
        )

    def _step(self, item: object, path: tuple[str, ...], position: int) -> tuple[str, ...]:
        """A conversation in a list goes by its own id if it has one, or else by its position."""
        if isinstance(item, dict):
            own = {fold(str(key)): value for key, value in item.items()}
            given = fold((self._options.fields or {}).get("channel", ""))
            for name in (given, *FIELDS["channel"], *FIELDS["author_id"], "id", "uuid"):
                if isinstance(own.get(name), str | int) and (key := as_id(own[name], "The id")):
                    return (*path, key)
        return (*path, _Position(position))

    def _leave(self, path: tuple[str, ...], doubt: InvalidInputError | None = None) -> None:
        """Report what is no conversation. Under a person's id or "history", it must be one."""
        name = path[-1] if path else "the data"
        if doubt and (not path or is_number(name) or shapes.is_history(name)):
            raise doubt
        self.doubt = self.doubt or doubt
        reason = f"not a conversation: {name[:40]}"
        if reason not in self._reading.skipped and len(self._reading.skipped) >= _MAX_NAMED:
            reason = "not a conversation: other values"
        self._reading.skipped[reason] += 1

    def _name_channels(self, found: list[FoundChat]) -> None:
        paths = defaultdict(set)
        for conversation in found:
            steps = [step for step in conversation.path if not WRAPPER.fullmatch(fold(step))]
            if len(conversation.path) == 1 and not shapes.is_history(conversation.path[0]):
                conversation.is_table = len(found) == 1 and conversation.path[0].lower() in TABLES
                steps = list(conversation.path)  # a channel may well be called "chat"
            if len(steps) == 2 and all(map(_is_platform_id, steps)):
                conversation.guild_id = steps.pop(0)
            if steps and isinstance(steps[0], _Position):
                steps.insert(0, self._stem)
            conversation.channel = "/".join(steps) or None
            paths[conversation.channel].add(conversation.path)
        for conversation in found:
            # Two conversations never share a channel because their names were shortened.
            beside_keys = conversation.channel is None and len(paths) > 1
            if len(paths[conversation.channel]) > 1:
                self._reading.note(
                    "Conversations that would share a name are named by their whole path. "
                    "An earlier import may hold one of them under the short name."
                )
            if len(paths[conversation.channel]) > 1 or beside_keys:
                conversation.channel = "/".join(conversation.path) or self._stem


def _ends(items: list[Any]) -> int:
    return hash(str((items[0], items[-1]))) if items else 0


def _is_platform_id(step: str) -> bool:
    return not isinstance(step, _Position) and step.isdigit() and len(step) >= ID_DIGITS
