"""Grok's prod-grok-backend.json, in which both speakers' messages are called responses."""

from collections.abc import Iterator
from typing import Any

from store.importers import chats
from store.importers.lines import Line
from store.importers.options import Options
from store.importers.sources import Source, SourceFormat
from store.importers.values import ChatDetails, Reading


def fits(source: Source) -> bool:
    match source.first:
        case {"conversations": [{"conversation": dict(), "responses": list()}, *_]}:
            return True
    return False


def read(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
    for export in source.items():
        for chat in source.within(export, "conversations"):
            about = chat["conversation"]
            heading = ChatDetails(about.get("title"), about.get("user_id"), is_whole=True)
            channel = about.get("conversation_id") or about["id"]
            listed = [each["response"] for each in chat["responses"]]
            reading.skip("empty conversations", not listed)
            for message in _current_branch(listed, about.get("leaf_response_id"), reading):
                line = _line(f"{source.place}[{_id(message)!r}]", message)
                line.channel, line.heading, line.dm = channel, heading, True
                yield line


def _id(message: Any) -> Any:
    return message.get("response_id") or message["_id"]  # it varies with the export's age


def _current_branch(listed: list[Any], tip: object, reading: Reading) -> list[Any]:
    by_id = {_id(message): message for message in listed}
    parents = {id: message.get("parent_response_id") for id, message in by_id.items()}
    if sum(parent not in by_id for parent in parents.values()) > 1:
        return listed  # the export does not say what follows what
    path = [by_id[id] for id in chats.current_path(parents, tip, reading)]
    reading.skip(chats.OTHER_BRANCHES, len(listed) - len(path))
    return path


def _line(place: str, message: Any) -> Line:
    is_users = message["sender"].lower() == "human"
    files = message.get("file_attachments") or message.get("generated_image_urls")
    text = message.get("message") or (chats.attachment() if files else "")
    line = Line(place, text, "user" if is_users else "assistant", at=message.get("create_time"))
    line.message_id = _id(message)
    if not is_users:
        line.turn = chats.turn(message.get("model"))
        thought = message.get("thinking_trace")
        line.metadata = {"thoughts": [thought]} if thought else None
    return line


FORMAT = SourceFormat("grok", "Grok export", fits, read)
