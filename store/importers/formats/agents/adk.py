"""The `events` table of Google's Agent Development Kit.

Older releases have a column for each field of an event. Newer ones keep it as JSON in `event_data`.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from store.importers import chats
from store.importers.files.json_files import decoded
from store.importers.lines import Line, as_flag, as_id
from store.importers.names import fold
from store.importers.options import Options
from store.importers.sources import Source, SourceFormat
from store.importers.values import ChatDetails, Reading

_COLUMNS = frozenset(("appname", "userid", "sessionid", "invocationid"))

_Session = tuple[str, str, str]  # its app, its user and its id


def read(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
    undone = _undone(source)
    first_with: dict[str, _Session] = {}
    for number, event in enumerate(map(_event, source.items())):
        if number in undone:
            reading.skip(chats.OTHER_BRANCHES)
        elif (line := _line(event)) is None:
            reading.skip(chats.NOTICES)
        else:
            _, user, id = session = _session(event)
            # An id is unique only for one user of one app, and examples give everyone the same.
            line.channel = (
                id if first_with.setdefault(id, session) == session else "/".join(session)
            )
            line.place, line.at = source.place, event.get("timestamp")
            line.message_id = as_id(event.get("id"), "The event's id")
            line.heading, line.dm = ChatDetails(owner_id=user, is_whole=True), True
            line.author_id = user if line.role == "user" == event.get("author") else None
            yield line


def _event(row: Any) -> dict[str, Any]:
    """By folded names, which are the same however the table was saved."""
    event = {fold(name): cell for name, cell in row.items()}
    inner = decoded(event.get("eventdata")) or {}
    return event | {fold(name): value for name, value in inner.items()}


def _session(event: Any) -> _Session:
    app, user, id = (
        as_id(event[name], "An id") or "" for name in ("appname", "userid", "sessionid")
    )
    return app, user, id


def _undone(source: Source) -> set[int]:
    """The numbers of the rows that a later rewind took back."""
    standing: defaultdict[_Session, list[tuple[str, int]]] = defaultdict(list)
    undone: set[int] = set()
    for number, event in enumerate(map(_event, source.items())):
        events, actions = standing[_session(event)], event.get("actions")
        if isinstance(actions, dict) and (target := actions.get("rewind_before_invocation_id")):
            first = next((n for n, (run, _) in enumerate(events) if run == target), len(events))
            undone.update(number for _, number in events[first:])
            del events[first:]
        else:
            events.append((event["invocationid"], number))
    return undone


def _line(event: Any) -> Line | None:
    """None for a piece of a stream, or an event that only changes the session's state."""
    if as_flag(event.get("partial")):
        return None
    content = decoded(event.get("content"))
    if content in (None, "", "null") or not content.get("parts"):
        return _transcribed(event)
    parts = content["parts"]
    is_result = any(part.get("function_response") or part.get("functionResponse") for part in parts)
    role = "user" if is_result or (content.get("role") or event["author"]) == "user" else "model"
    line = Line("", parts, role)
    if any(part.keys() != {"text"} for part in parts):
        line.wire = {"role": role, "parts": parts}
    if role == "model":
        usage = decoded(event.get("usagemetadata"))
        line.turn = chats.turn(event.get("modelversion"), usage, event.get("finishreason"))
    return line


def _transcribed(event: Any) -> Line | None:
    """A voice session keeps the words apart from the sound."""
    for role, name in (("user", "inputtranscription"), ("assistant", "outputtranscription")):
        match decoded(event.get(name)):
            case {"text": text}:
                return Line("", text, role)
    return None


FORMAT = SourceFormat("adk", "Google ADK sessions", lambda _: False, read, columns=_COLUMNS)
