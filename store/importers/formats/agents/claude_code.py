"""Claude Code's log of a session: JSON Lines, in which each entry names the one before it."""

import re
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any

from store.importers import chats
from store.importers.lines import Line
from store.importers.options import Options
from store.importers.sources import Source, SourceFormat
from store.importers.values import ChatDetails, Reading

_SAMPLE = 200  # summaries and settings come before the first message
_THOUGHTS = ("thinking", "redacted_thinking")
# The program writes these under the user's role.
_NOTICE = re.compile(
    r"<(local-command-\w+|bash-std(out|err)|task-notification)>|\[Request interrupted by user"
)
_COMMAND = re.compile(r"<command-(name|args)>(.*?)</command-\1>", re.DOTALL)

_Placed = list[tuple[str, Any]]  # entries, each with its place in the file


def fits(source: Source) -> bool:
    values = (value for _, value in islice(source.values(), _SAMPLE))
    entries = takewhile(lambda value: isinstance(value, dict) and "type" in value, values)
    return any(_is_message(entry) and {"sessionId", "uuid"} <= entry.keys() for entry in entries)


def _is_message(entry: Any) -> bool:
    message = entry.get("message")
    is_spoken = entry.get("type") in ("user", "assistant")
    return is_spoken and isinstance(message, dict) and "content" in message


def read(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
    entries = [(source.place, _as_typed(entry)) for entry in source.items()]
    details = ChatDetails(_title([entry for _, entry in entries]), is_whole=True)
    # A subagent's steps stand among its session's or, in newer releases, in a file of their own.
    is_subagent = all(entry.get("isSidechain") for _, entry in entries if _is_message(entry))
    own = [each for each in entries if is_subagent or not each[1].get("isSidechain")]
    reading.skip("steps of subagents", len(entries) - len(own))
    for source.place, entry in _replies_joined(_current_branch(own, reading)):
        line = _line(entry)
        line.place, line.message_id = source.place, entry["uuid"]
        line.at, line.heading, line.dm = entry.get("timestamp"), details, True
        line.channel = entry["sessionId"]
        if is_subagent:
            line.channel = f"{line.channel}/{entry.get('agentId') or source.stem}"
        yield line


def _as_typed(entry: Any) -> Any:
    """What the user types while a tool runs is logged as an attachment."""
    match entry.get("attachment"):
        case {"type": "queued_command", "prompt": prompt}:
            return entry | {"type": "user", "message": {"content": prompt}}
    return entry


def _title(entries: list[Any]) -> str | None:
    ids = {entry.get("uuid") for entry in entries} - {None}
    # A file also holds the summaries of other sessions.
    summaries = [entry for entry in entries if entry.get("leafUuid") in ids]
    for name, among in (("customTitle", entries), ("aiTitle", entries), ("summary", summaries)):
        if titles := [entry[name] for entry in among if entry.get(name)]:
            return str(titles[-1])
    return None


def _is_said(entry: Any) -> bool:
    if not _is_message(entry) or entry.get("isMeta") or entry.get("isCompactSummary"):
        return False
    if entry["type"] == "assistant":
        return bool(entry["message"].get("model") != "<synthetic>")  # such as an API's error
    blocks = _blocks(entry)
    return not (blocks and all(_NOTICE.match(block.get("text", "")) for block in blocks))


def _blocks(entry: Any) -> list[Any]:
    content = entry["message"]["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _current_branch(entries: _Placed, reading: Reading) -> _Placed:
    """The messages under the prompts that lead to the last one.

    Parallel tool calls branch too, so only the branches between prompts count.
    """
    prompt_of: dict[str, str | None] = {}  # by entry
    parents: dict[str, str | None] = {}  # by prompt
    latest, said = None, []
    for place, entry in entries:
        id = entry.get("uuid")
        prompt = prompt_of.get(entry.get("parentUuid") or entry.get("logicalParentUuid"), latest)
        if _is_said(entry):
            is_result = any(block["type"] == "tool_result" for block in _blocks(entry))
            if entry["type"] == "user" and not is_result and "attachment" not in entry:
                parents.setdefault(id, prompt)
                latest = prompt = id
            said.append((prompt, place, entry))
        if id:
            prompt_of[id] = prompt
    path = {None, *chats.current_path(parents, latest, reading)}
    shown = [(place, entry) for prompt, place, entry in said if prompt in path]
    reading.skip(chats.NOTICES, len(entries) - len(said))
    reading.skip(chats.OTHER_BRANCHES, len(said) - len(shown))
    return shown


def _replies_joined(entries: _Placed) -> _Placed:
    """Each block of a reply is an entry of its own, and the last one has the final usage."""
    joined: dict[str, tuple[str, Any]] = {}
    for place, entry in {entry["uuid"]: (place, entry) for place, entry in entries}.values():
        key = entry["message"].get("id") if entry["type"] == "assistant" else None
        if key in joined:
            place, first = joined[key]
            content = _blocks(first) + _blocks(entry)
            entry = first | {"message": entry["message"] | {"content": content}}
        joined[key or entry["uuid"]] = place, entry
    return list(joined.values())


def _line(entry: Any) -> Line:
    role, message = entry["type"], entry["message"]
    blocks = [block for block in _blocks(entry) if block["type"] not in _THOUGHTS]
    line = Line("", chats.joined((block.get("text") for block in blocks), "\n\n"), role)
    if any(block["type"] != "text" for block in blocks):
        line.wire = {"role": role, "content": blocks}
    if role == "assistant":
        thoughts = [thought for block in _blocks(entry) if (thought := block.get("thinking"))]
        line.metadata = {"thoughts": thoughts} if thoughts else None
        line.turn = chats.turn(
            message.get("model"), message.get("usage"), message.get("stop_reason")
        )
    elif line.content.startswith("<command-") and (typed := _COMMAND.findall(line.content)):
        line.content = " ".join(words for _, words in typed).strip()
    return line


FORMAT = SourceFormat("claude-code", "Claude Code session", fits, read)
