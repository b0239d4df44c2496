"""Streams of Chat Completions, from OpenAI and from the many servers that differ in details."""

from typing import Any

from store.providers.assembler import Assembler, extend, update
from store.values import Block

# These arrive whole, and some servers repeat them in every chunk. Other text arrives in pieces.
_WHOLE = ("role", "id", "type", "format", "signature", "thought_signature")


class ChatAssembler(Assembler):
    idle_types = r"(content|refusal|tool_calls|logprobs)\..*"

    def __init__(self, stream: object) -> None:
        super().__init__(stream)
        self._response: Block = {}
        self._choice: Block = {"index": 0}
        self._message: Block = {"role": "assistant", "content": None}
        self._calls: list[Block] = []
        self._open_calls: dict[object, Block] = {}

    @staticmethod
    def recognises(event: Block) -> bool:
        match event:
            case {"choices": [] | [{"delta": _}, *_]} | {"object": "chat.completion.chunk"}:
                return True
        return False

    def add(self, event: Block) -> None:
        choices = event.pop("choices", None) or []
        update(self._response, event)
        for choice in choices:
            if not choice.get("index"):  # as without streaming, the first choice is the reply
                self._add_delta(choice.pop("delta", None) or {})
                update(self._choice, choice)
        if self._choice.get("finish_reason"):
            self.finished = self._choice["finish_reason"] != "error"
        elif event.get("usage") and not choices and (self.text or self._calls):
            # Snowflake gives no reason, but a chunk of usage alone always comes last.
            self._choice["finish_reason"] = "tool_calls" if self._calls else "stop"
            self.finished = True

    def _add_delta(self, delta: Block) -> None:
        delta.pop("channel", None)  # Groq's label for this chunk
        for call in delta.pop("tool_calls", None) or []:
            self._add_call(call)
        if content := delta.pop("content", None):
            self._add_content(content)
        self.text += delta.get("refusal") or (delta.get("audio") or {}).get("transcript") or ""
        _merge(self._message, delta)

    def _add_content(self, content: str | list[Block]) -> None:
        """Mistral's reasoning models send lists of blocks, and then plain text."""
        before = self._message["content"] or ""
        if isinstance(content, str) and isinstance(before, str):
            self._message["content"] = before + content
        else:
            self._message["content"] = _joined(_as_blocks(before), _as_blocks(content))
        self.text += "".join(b["text"] for b in _as_blocks(content) if b.get("type") == "text")

    def _add_call(self, piece: Block) -> None:
        index = piece.pop("index", None)
        call = self._open_calls.get(index)
        # Some servers give every call the same index, or none, so a new id also starts a call.
        # Others give each piece a new id, and only the first has a name.
        is_named = (piece.get("function") or piece.get("custom") or {}).get("name")
        has_new_id = call and call.get("id") and piece.get("id") not in (None, "", call["id"])
        if call is None or (has_new_id and is_named):
            call = self._open_calls[index] = {}
            self._calls.append(call)
        elif has_new_id:
            del piece["id"]
        _merge(call, piece)

    def response(self) -> Block:
        for call in self._calls:
            if call.setdefault("type", "function") == "function":
                call.setdefault("function", {}).setdefault("arguments", "")
        message = self._message | ({"tool_calls": self._calls} if self._calls else {})
        choices = [self._choice | {"message": message}]
        return self._response | {
            "object": "chat.completion",
            "choices": choices,
            "usage": _usage(self._response),
        }


def _usage(response: Block) -> Any:
    """Groq and llama-server give the counts elsewhere, even if they were not asked for."""
    match response:
        case {"usage": usage} if usage:
            return usage
        case {"x_groq": {"usage": usage}}:
            return usage
        case {"timings": {"cache_n": int(cached), "prompt_n": int(new), "predicted_n": int(made)}}:
            details = {"prompt_tokens_details": {"cached_tokens": cached}}
            return {"prompt_tokens": cached + new, "completion_tokens": made} | details
    return None


def _merge(whole: Block, piece: Block) -> None:
    for key, value in piece.items():
        if value in (None, "", []) or (key == "name" and value == whole.get(key)):
            continue
        if isinstance(value, dict) and isinstance(whole.get(key), dict):
            _merge(whole[key], value)
        elif isinstance(value, list):
            _merge_items(whole.setdefault(key, []), value, in_pieces=key == "reasoning_details")
        elif isinstance(value, str) and key not in _WHOLE:
            extend(whole, key, value)
        else:
            whole[key] = value


def _merge_items(items: list[Any], newer: list[Any], in_pieces: bool) -> None:
    """An item with the index and type of the last one continues it, or is a later state of it."""
    for item in newer:
        if not items or _place(item) is None or _place(item) != _place(items[-1]):
            items.append(item)
        elif not in_pieces:
            items[-1] = item
        elif "data" in item:  # encrypted, and so whole
            items.append(item)
        else:
            _merge(items[-1], item)


def _place(item: Any) -> tuple[object, object] | None:
    return (item["index"], item.get("type")) if isinstance(item, dict) and "index" in item else None


def _as_blocks(content: str | list[Block]) -> list[Block]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _joined(blocks: list[Block], newer: list[Block]) -> list[Block]:
    for block in newer:
        match blocks, block:
            case [*_, {"type": "text"} as last], {"type": "text", "text": text}:
                last["text"] += text
            case [*_, {"thinking": list()} as last], {"thinking": list(thoughts)}:
                last["thinking"] = _joined(last["thinking"], thoughts)
            case _:
                blocks.append(dict(block))
    return blocks
