"""From whatever a caller passes to a `ParsedMessage`, and from a stored body back to its parts."""

import inspect
import json
from collections.abc import Iterable, Iterator, Mapping, ValuesView
from typing import Any

from store import inputs
from store.errors import InvalidInputError
from store.providers import parts, registry, usage
from store.providers.blocks import blocks_in, filled, without_parsed
from store.providers.frameworks import mcp
from store.providers.interface import (
    BlockFormat,
    Framework,
    Provider,
    RawMessage,
    WireFormat,
)
from store.providers.parts import (
    CallPart,
    FieldsPart,
    Part,
    ReasoningPart,
    ResultPart,
    TextPart,
    ThinkingPart,
    inner_parts,
)
from store.values import (
    Block,
    Message,
    ModelCall,
    ParsedCall,
    ParsedMessage,
    ParsedResult,
    Role,
    ToolCall,
)

_TEXT_FIELDS = {"type", "text", "citations", "cache_control", "annotations", "_meta"}
_LONGEST_RESPONSE_ID = 2000


def parts_of(content: str | list[Block], format: str | None) -> list[Part]:
    if isinstance(content, str):
        return [TextPart(content)]
    return registry.of_stored(format).read(content)


def has_items(format: str | None) -> bool:
    """Whether replies that follow each other in this stored format are pieces of one."""
    return registry.of_stored(format).has_items


def is_blank(body: ParsedMessage) -> bool:
    """Whether there is nothing to store. An empty tool result still answers its call."""
    if body.text and not body.text.isspace():
        return False
    return all(
        parts.is_blank(part) or isinstance(part, FieldsPart | ReasoningPart) for part in body.parts
    )


def read_content(
    role: Role, content: object, format: str | None = None, *, stored_as: str | None = None
) -> ParsedMessage:
    """Text, or a list of one provider's blocks.

    `stored_as` is the format of the message that this replaces or copies. It decides for blocks of
    unknown types.
    """
    stated = _stated(format)
    if isinstance(content, str):
        return ParsedMessage(role, inputs.clean(inputs.within_size(content, "content")))
    if not isinstance(content, list | tuple):
        raise InvalidInputError(
            f"content must be text or a list of blocks, not {type(content).__name__}."
        )
    if isinstance(stated, Framework):
        return _in_framework(role, _plain(content, "content"), stated)
    blocks = blocks_in(_plain(content, "content"), "content")
    if role == "assistant":
        blocks = without_parsed(blocks)
    if stored_as and not any(f.knows_block(b) for f in registry.BLOCK_FORMATS for b in blocks):
        return _body(RawMessage(role, blocks, stored_as))
    usual = registry.of_stored(stored_as) if stored_as else stated
    return _body(RawMessage(role, blocks, _format_of(blocks, usual, stated).stored))


def _in_framework(role: Role, content: list[Any], framework: Framework) -> ParsedMessage:
    """A framework's content can be read only inside a message, unless it was stored from one."""
    if content and all(isinstance(each, dict) and framework.knows_block(each) for each in content):
        return _body(RawMessage(role, content, framework.stored))
    said = framework.read_message({"role": role, "content": content})
    return _body(said[0] if said else RawMessage(role, ""))


def read_messages(messages: object, format: str | None = None) -> list[ParsedMessage]:
    """One body for each message, or Responses item, of a request."""
    return [body for body, _ in read_transcript(messages, format)]


def read_transcript(
    messages: object, format: str | None = None
) -> list[tuple[ParsedMessage, ModelCall | None]]:
    """As `read_messages`, with the model call of each reply whose framework recorded one."""
    stated = _stated(format)
    if isinstance(messages, Iterator | ValuesView):
        messages = list(messages)
    if isinstance(messages, list | tuple):
        messages = [_plain(_unwrapped(message), "messages") for message in messages]
    listed = blocks_in(messages, "messages")
    owners = [_owner(message, stated) for message in listed]
    usual = next(filter(None, owners), None)
    owners = [usual if _is_variant(usual, owner) else owner for owner in owners]
    found: list[tuple[ParsedMessage, ModelCall | None]] = []
    for message, owner in zip(listed, owners, strict=True):
        if isinstance(owner, Framework) and owner.owns_response(message):
            body, turn = _read_reply(message, owner, None)
            found.append((body, turn if turn.raw else None))
        else:
            found += ((_body(said), None) for said in _read_message(message, owner, usual, stated))
    return found


def read_response(
    response: object, *, model: str | None = None, format: str | None = None, whole: bool = False
) -> tuple[ParsedMessage, ModelCall]:
    """`model` is for a response that names none. One that is `whole` is not taken for a chunk."""
    stated = _stated(format)
    if hasattr(response, "__next__") or hasattr(response, "__anext__"):
        raise _not_whole()
    if isinstance(response, Mapping) and hasattr(response.get("stream"), "__iter__"):
        raise _not_whole()
    data = _plain(_unwrapped(response), "response")
    for each in ([stated] if stated else registry.WIRE_FORMATS) if isinstance(data, dict) else ():
        if not whole and each.is_event(data):
            raise _not_whole()
        if each.owns_response(data):
            body, turn = _read_reply(data, each, model)
            is_named = turn.usage.model not in (None, model)
            if not (
                isinstance(each, Framework) or is_named or turn.stop_reason or turn.raw
            ) and is_blank(body):
                break  # it has nothing of a response but one key
            return body, turn
    raise InvalidInputError(
        f"response is not a whole reply in the format of {format or f'any of: {registry.NAMES}'}. "
        "Store a stream with `add_stream`, and plain text with `add`."
    )


def _read_reply(
    data: Block, format: WireFormat, model: str | None
) -> tuple[ParsedMessage, ModelCall]:
    reply = format.read_response(data)
    body = _body(reply.message)
    host = reply.host or format.host
    turn = usage.of_response(reply.report or data, reply.model or model, host)
    has_called = reply.stop_reason == "end" and body.calls
    turn.stop_reason = "tool_call" if has_called else reply.stop_reason
    turn.response_id = response_id(reply.id)
    return body, turn


def response_id(value: object) -> str | None:
    """An id that is of no use is no reason to lose its reply."""
    is_usable = isinstance(value, str) and 0 < len(value) <= _LONGEST_RESPONSE_ID
    return inputs.clean(str(value)) if is_usable else None


def _not_whole() -> InvalidInputError:
    return InvalidInputError(
        "response is a stream or a piece of one, not a whole reply. Pass the stream to "
        "`add_stream`, which puts it together."
    )


def read_usage(report: object, model: str | None = None, format: str | None = None) -> ModelCall:
    """Any provider's usage, as an object or a dict, or our own `Usage`."""
    stated = _stated(format)
    turn = usage.read_usage(report, model)
    is_guess = turn.provider in (None, *(each.host for each in registry.PROVIDERS))
    if isinstance(stated, Provider) and is_guess:  # a host that showed itself stands
        turn.provider = stated.host
    return turn


def tool_result(call_id: object, content: object, is_error: bool = False) -> ParsedMessage:
    """`content` is text, blocks or an MCP result. Any other value is stored as its JSON."""
    value = _plain("" if content is None else content, "content")
    failed = bool(inputs.flag(is_error, "is_error"))
    if call_id is None:
        raise InvalidInputError("call_id is None. For a call that has no id, pass its tool's name.")
    is_text = isinstance(call_id, str)
    id = inputs.plain(call_id, "call_id") if is_text else inputs.identifier(call_id, "call_id")
    for provider in registry.PROVIDERS:
        if block := provider.as_result(value, id):
            return _body(RawMessage("tool", [block], provider.stored))
    if result := mcp.unwrapped(value):
        value, failed = result[0], failed or result[1]
    elif _is_attachment(value):
        value = [value]
    format: BlockFormat = registry.USUAL_BLOCKS
    if isinstance(value, list) and _is_content(value):
        format = _format_of(value, None, None)
    elif not isinstance(value, str):
        value = inputs.encode(inputs.plain(content, "content", own=True), "content")
    assert format.result_block
    return _body(RawMessage("tool", [format.result_block(id, value, failed)], format.stored))


def read_system(value: object) -> str | list[Block] | None:
    system = inputs.plain(value, "system")
    if system is None or isinstance(system, str):
        return system
    if isinstance(system, list) and all(map(_is_system_block, system)):
        return system
    raise InvalidInputError("system must be text or a list of text blocks.")


def _is_system_block(block: object) -> bool:
    return isinstance(block, dict) and (
        isinstance(block.get("text"), str)
        or any(provider.is_system_block(block) for provider in registry.PROVIDERS)
    )


def read_tools(value: object) -> list[Block] | None:
    if value is None:
        return None
    if isinstance(value, list | tuple):
        value = [_described(tool) if inspect.isroutine(tool) else tool for tool in value]
    tools = inputs.plain(value, "tools")
    if isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools):
        return tools
    raise InvalidInputError("tools must be a list of tool definitions, as the provider takes them.")


def _described(function: Any) -> Block:
    """About what a client sends for a tool that it was given as a Python function."""
    parameters = inspect.signature(function).parameters
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in parameters}}
    return {
        "name": function.__name__,
        "description": inspect.getdoc(function),
        "parameters": schema,
    }


def _stated(format: str | None) -> WireFormat | None:
    return None if format is None else registry.named(format)


def _unwrapped(value: object) -> object:
    if isinstance(value, dict):
        return value
    found = (format.unwrap(value) for format in registry.FRAMEWORKS)
    return next(filter(None, found), value)


def _plain(value: object, what: str) -> Any:
    return inputs.plain(value, what, binary=registry.BINARY)


def _is_attachment(value: Any) -> bool:
    return isinstance(value, dict) and any(
        format.is_attachment(value) for format in registry.BLOCK_FORMATS
    )


def _is_content(values: list[Any]) -> bool:
    """Whether a tool returned blocks, and not records that happen to have a `type` or a `text`."""
    attached = [*map(_is_attachment, values)]
    kinds = ("text", "input_text", None) if any(attached) else ("text", "input_text")
    return bool(values) and all(
        is_attached
        or (None in kinds and isinstance(value, dict) and value.keys() == {"json"})
        or (
            isinstance(value, dict)
            and value.get("type") in kinds
            and isinstance(value.get("text"), str)
            and filled(value) <= _TEXT_FIELDS
        )
        for value, is_attached in zip(values, attached, strict=True)
    )


def _format_of(
    blocks: list[Block], usual: BlockFormat | None, stated: WireFormat | None
) -> BlockFormat:
    """The format that knows the most of these blocks. The rest may be of types new to us."""
    known = {format.name: [*map(format.knows_block, blocks)] for format in registry.BLOCK_FORMATS}
    best = stated or max(registry.BLOCK_FORMATS, key=lambda f: (sum(known[f.name]), f is usual))
    if any(
        any(others) and not own
        for own, *others in zip(known[best.name], *known.values(), strict=True)
    ):
        raise InvalidInputError(
            f"A message holds blocks that are not in the format '{stated.name}'."
            if stated
            else "A message mixes the blocks of two providers. Use one's form."
        )
    if blocks and not stated and not any(known[best.name]):
        raise InvalidInputError(
            "A message's blocks are in no provider's form that is known. If they are of a new "
            f"type, say whose with format=, which is one of: {registry.NAMES}."
        )
    return best


def _owner(message: Block, stated: WireFormat | None) -> WireFormat | None:
    """Reading one format's message as another's would lose the fields that are its own."""
    if stated and stated.owns_message(message):
        return stated
    found = next((format for format in registry.WIRE_FORMATS if format.owns_message(message)), None)
    if stated and found and not _is_variant(stated, found):
        raise InvalidInputError(f"A message is in the format '{found.name}', not '{stated.name}'.")
    return stated or found


def _is_variant(format: WireFormat | None, other: WireFormat | None) -> bool:
    return isinstance(format, Provider) and other is not None and format.variant_of is other


def _read_message(
    message: Block, owner: WireFormat | None, usual: WireFormat | None, stated: WireFormat | None
) -> Iterable[RawMessage]:
    """Most formats have messages of a role and content. The blocks tell those apart."""
    role, content = message.get("role"), message.get("content")
    if owner is None and role is None:
        raise InvalidInputError(
            f"A message has no 'role', and is in none of these formats: {registry.NAMES}."
        )
    if isinstance(owner, Framework):
        return owner.read_message(message)
    is_bare = message.keys() == {"role", "content"} and role not in ("tool", "developer")
    if is_bare and (content is None or isinstance(content, str)):
        return [RawMessage(inputs.role(role), content or "")]
    if isinstance(content, list) and (is_bare or owner is None):
        found = _format_of(blocks_in(content, "content"), usual, stated)
        if is_bare or not isinstance(found, WireFormat):
            blocks = without_parsed(content) if role == "assistant" else content
            return [RawMessage(inputs.role(role), blocks, found.stored)]
        # Text blocks alone beside other fields, such as a `name`, are in the usual form.
        owner = None if all(map(registry.USUAL_MESSAGES.knows_block, content)) else found
    return (owner or registry.USUAL_MESSAGES).read_message(message)


def tool_calls(message: Message) -> tuple[ToolCall, ...]:
    return tuple(
        ToolCall(part.id, part.name, parts.arguments(part))
        for part in parts_of(message.content, message.format)
        if isinstance(part, CallPart)
    )


def tool_uses(said: list[Part]) -> tuple[tuple[ParsedCall, ...], tuple[ParsedResult, ...]]:
    """The calls that a message makes and the results that it holds, as SQL will show them."""
    calls = tuple(
        ParsedCall(part.id, part.name, json.dumps(parts.arguments(part), ensure_ascii=False))
        for part in said
        if isinstance(part, CallPart)
    )
    results = tuple(
        ParsedResult(part.id, part.is_error, parts.words(part.parts) if len(said) > 1 else None)
        for part in said
        if isinstance(part, ResultPart)
    )
    return calls, results


def _body(message: RawMessage) -> ParsedMessage:
    role, blocks, format = message
    if isinstance(blocks, str):
        return ParsedMessage(role, blocks)
    if not blocks:
        return ParsedMessage(role, "")
    said = parts_of(blocks, format)
    calls, results = tool_uses(said)
    if results and not calls:
        role = "tool"
    if role != "assistant" and any(isinstance(part, CallPart | ThinkingPart) for part in said):
        raise InvalidInputError("Only a message with role='assistant' can call a tool or think.")
    if any(
        isinstance(inner, CallPart | ResultPart | ThinkingPart)
        for part in said
        for inner in inner_parts(part)
    ):
        raise InvalidInputError("A tool result can hold only text and attachments.")
    return ParsedMessage(role, parts.words(said), blocks, format, calls, results, said)
