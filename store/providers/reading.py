"""From whatever a caller passes to a `Body`, and from a stored body back to its parts."""

from collections.abc import Iterable, Iterator, ValuesView
from typing import Any

from store import inputs
from store.errors import InvalidInputError
from store.providers import anthropic, chat, ollama, parts, responses, usage
from store.providers.parts import Part, field
from store.values import Block, Body, Call, Result, Role, Turn

_OWNERS = {
    anthropic.FORMAT: anthropic.owns,
    chat.FORMAT: chat.owns,
    responses.FORMAT: responses.owns,
}
_READERS = {
    anthropic.FORMAT: anthropic.read,
    chat.FORMAT: chat.read,
    responses.FORMAT: responses.read,
}
_RESULTS = {
    anthropic.FORMAT: anthropic.result_block,
    chat.FORMAT: chat.result_block,
    responses.FORMAT: responses.result_block,
}


def parts_of(content: str | list[Block], format: str | None) -> list[Part]:
    if isinstance(content, str):
        return [Part("text", content)]
    return _READERS[format or anthropic.FORMAT](content)


def is_blank(body: Body) -> bool:
    """Whether there is nothing to store. An empty tool result still answers its call."""
    if body.text and not body.text.isspace():
        return False
    said = parts_of(body.blocks or [], body.format)
    return all(parts.is_blank(part) or part.kind == "fields" for part in said)


def read_content(role: Role, content: object) -> Body:
    """Text, or a list of one provider's blocks."""
    if isinstance(content, str):
        return Body(role, inputs.clean(inputs.within_size(content, "content")))
    if not isinstance(content, list | tuple):
        raise InvalidInputError(
            f"content must be text or a list of blocks, not {type(content).__name__}."
        )
    blocks = _blocks(inputs.plain(content, "content"), "content")
    return _body(role, blocks, _format_of(blocks) or anthropic.FORMAT)


def read_messages(messages: object) -> list[Body]:
    """One body for each message, or Responses item, of a request."""
    if isinstance(messages, Iterator | ValuesView):
        messages = list(messages)
    listed = _blocks(inputs.plain(messages, "messages"), "messages")
    formats = [_message_format(message) for message in listed]
    usual = next(filter(None, formats), None)
    return [_read_message(m, format or usual) for m, format in zip(listed, formats, strict=True)]


def read_response(response: object) -> tuple[Body, Turn]:
    data = inputs.plain(response, "response")
    if isinstance(data, dict):
        body, provider = _reply(data)
        if body is not None:
            reported = data if provider == "ollama" else data.get("usage")
            turn = usage.read(reported, data.get("model"), provider)
            turn.provider = _local_server(data) or provider
            return body, turn
    raise InvalidInputError(
        "response is not a whole reply from Anthropic Messages, OpenAI Chat Completions, OpenAI "
        "Responses or Ollama. Pass a stream's final message, and store plain text with `add`."
    )


def _local_server(response: Block) -> str | None:
    """These sign their answers, whatever name the model was asked for by."""
    if response.get("system_fingerprint") == "fp_ollama":
        return "ollama"
    timings = response.get("timings")
    return "llama.cpp" if isinstance(timings, dict) and "predicted_n" in timings else None


def tool_result(call_id: object, content: object, is_error: bool = False) -> Body:
    """`content` is text or blocks. Any other value is stored as its JSON."""
    value = inputs.plain("" if content is None else content, "content")
    format = anthropic.FORMAT
    if isinstance(value, list) and value and all(map(_is_content, value)):
        format = _format_of(value) or format
    elif not isinstance(value, str):
        value = inputs.encode(inputs.plain(content, "content", own=True), "content")
    id = "" if call_id == "" else inputs.identifier(call_id, "call_id")
    block = _RESULTS[format](id, value)
    failed = inputs.flag(is_error, "is_error")
    return _body("tool", [block | {"is_error": True} if failed else block], format)


def _is_content(value: Any) -> bool:
    """Whether a tool returned a block, and not a record that happens to have a `type`."""
    match value:
        case {"type": "text" | "input_text", "text": str()}:
            return _filled(value) <= {"type", "text", "citations", "cache_control", "annotations"}
        case (
            {"type": "image" | "document", "source": {"type": str()}}
            | {"type": "search_result", "source": str(), "title": str(), "content": list()}
            | {"type": "tool_reference", "tool_name": str()}
            | {"type": "image_url", "image_url": str() | {"url": str()}}
            | {"type": "file", "file": {"file_id": str()} | {"file_data": str()}}
            | {"type": "input_image" | "input_file"}
        ):
            return True
    return False


def _blocks(value: Any, what: str) -> list[Block]:
    if not isinstance(value, list) or not all(isinstance(block, dict) for block in value):
        raise InvalidInputError(f"{what} must be a list of dicts or SDK objects.")
    return value


def _format_of(blocks: Iterable[Block]) -> str | None:
    found = {format for block in blocks for format, owns in _OWNERS.items() if owns(block)}
    if len(found) > 1:
        raise InvalidInputError("A message mixes the blocks of two providers. Use one's form.")
    return found.pop() if found else None


def _message_format(message: Block) -> str | None:
    if _is_anthropic_reply(message):
        return anthropic.FORMAT
    if "role" not in message or "type" in message or "phase" in message:
        return responses.FORMAT
    if chat.owns(message):
        return chat.FORMAT
    content = message.get("content")
    found = _format_of(_blocks(content, "content")) if isinstance(content, list) else None
    return found or (chat.FORMAT if message.keys() - {"role", "content"} else None)


def _is_anthropic_reply(data: Block) -> bool:
    return isinstance(data.get("content"), list) and bool(data.keys() & {"stop_reason", "usage"})


def _read_message(message: Block, format: str | None) -> Body:
    if "role" not in message:
        return _body("assistant", [message], responses.FORMAT)
    role = "system" if message["role"] == "developer" else inputs.role(message["role"])
    content = message.get("content")
    is_bare = message.keys() == {"role", "content"} and message["role"] not in ("tool", "developer")
    if is_bare or format == anthropic.FORMAT:
        if content is None or isinstance(content, str):
            return Body(role, content or "")
        return _body(role, _blocks(content, "content"), format or anthropic.FORMAT)
    if format == responses.FORMAT:
        field(message, "content", str | list, "A message")
        return _body(role, [message], format)
    if not message.keys() & {"content", "tool_calls", "refusal"}:
        raise InvalidInputError("A message has no 'content'. Pass it in a provider's request form.")
    return _body(role, [ollama.to_chat(message)], chat.FORMAT)


def _reply(data: Block) -> tuple[Body | None, str]:
    if isinstance(choices := data.get("choices"), list):
        first = field(choices[0], "message", dict, "The response's choice") if choices else {}
        return _chat_reply(first), "openai"
    if isinstance(data.get("output"), list):
        return _body("assistant", _blocks(data["output"], "output"), responses.FORMAT), "openai"
    if isinstance(data.get("content"), list):
        blocks = _blocks(data["content"], "content")
        body = _body("assistant", blocks, anthropic.FORMAT)
        is_plain = len(blocks) == 1 and _filled(blocks[0]) == {"type", "text"}
        return Body("assistant", body.text) if is_plain else body, "anthropic"
    if isinstance(data.get("message"), dict) and "type" not in data:
        return _chat_reply(data["message"]), "ollama"
    if isinstance(data.get("response"), str):
        return Body("assistant", data["response"]), "ollama"
    return None, ""


def _chat_reply(message: Block) -> Body:
    body = _body("assistant", [ollama.to_chat(message | {"role": "assistant"})], chat.FORMAT)
    is_plain = _filled(message) <= {"role", "content"} and not isinstance(
        message.get("content"), list
    )
    return Body("assistant", body.text) if is_plain else body


def _filled(block: Block) -> set[str]:
    return {key for key, value in block.items() if value}


def _unparsed(value: Any) -> Any:
    """Without what the SDKs' `parse` and `stream` helpers add, which their own APIs reject."""
    if isinstance(value, list):
        return [*map(_unparsed, value)]
    if not isinstance(value, dict):
        return value
    return {
        key: _unparsed(item) if key in ("content", "tool_calls", "function") else item
        for key, item in value.items()
        if key not in ("parsed", "parsed_arguments", "parsed_output")
    }


def _body(role: Role, blocks: list[Block], format: str) -> Body:
    if not blocks:
        return Body(role, "")
    if role == "assistant":
        blocks = _unparsed(blocks)
    said = parts_of(blocks, format)
    calls = tuple(Call(part.id, part.name) for part in said if part.kind == "call")
    results = tuple(Result(part.id, part.is_error) for part in said if part.kind == "result")
    if results and not calls:
        role = "tool"
    if role != "assistant" and any(part.kind in ("call", "thinking") for part in said):
        raise InvalidInputError("Only a message with role='assistant' can call a tool or think.")
    if any(inner.kind in ("call", "result", "thinking") for part in said for inner in part.parts):
        raise InvalidInputError("A tool result can hold only text and attachments.")
    # Citations split a sentence into several blocks.
    separator = "" if any(block.get("citations") for block in blocks) else "\n"
    return Body(role, parts.words(said, separator), blocks, format, calls, results)
