"""A chat that Google AI Studio saved to Drive: one conversation, as a list of chunks."""

from collections.abc import Iterator
from typing import Any

from store.importers import chats
from store.importers.lines import Line
from store.importers.options import Options
from store.importers.sources import Source, SourceFormat
from store.importers.values import ChatDetails, Reading


def fits(source: Source) -> bool:
    return isinstance(source.first.get("chunkedPrompt"), dict)


def read(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
    for chat in source.items():
        model = str((chat.get("runSettings") or {}).get("model") or "").removeprefix("models/")
        channel = source.key(None)
        heading = ChatDetails(source.stem.rpartition("/")[2], is_whole=True)
        if instruction := _text(chat.get("systemInstruction") or {}):
            yield Line(
                f"{source.place}['systemInstruction']", instruction, "system", channel=channel
            )
        prompt = chat["chunkedPrompt"]
        unsent = sum(bool(_text(draft)) for draft in prompt.get("pendingInputs") or ())
        reading.skip("drafts that were never sent", unsent)
        for chunk in source.within(chat, "chunkedPrompt", "chunks") if "chunks" in prompt else ():
            if chunk.get("isThought"):
                reading.skip(chats.REASONING)
                continue
            text = chats.joined([_text(chunk), *_code(chunk)], "\n\n") or _stand_in(chunk)
            line = Line(source.place, text, chunk["role"], at=chunk.get("createTime"), dm=True)
            line.channel, line.heading = channel, heading
            if line.role == "model":
                line.turn = chats.turn(model, stop=chunk.get("finishReason"))
            yield line


def _text(chunk: Any) -> str:
    parts = (part.get("text") for part in chunk.get("parts") or () if not part.get("thought"))
    return chunk.get("text") or chats.joined(parts, "")


def _code(chunk: Any) -> Iterator[str]:
    if code := chunk.get("executableCode"):
        yield f"```{code.get('language', '').lower()}\n{code['code']}\n```"
    if output := (chunk.get("codeExecutionResult") or {}).get("output"):
        yield f"```\n{output}\n```"


def _stand_in(chunk: Any) -> str:
    has_file = any(key.startswith(("drive", "inline", "youtube")) for key in chunk)
    return chats.attachment() if has_file else ""


FORMAT = SourceFormat("aistudio", "Google AI Studio chat", fits, read)
