"""LangChain's messages. They are read, and `integrations.langchain` sends them back.

A message that is more than text is stored whole, as a list of one block. Its content is in the
form of whichever provider answered, or in LangChain's standard blocks.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from store.errors import InvalidInputError
from store.providers import hosts
from store.providers.anthropic import parse as anthropic
from store.providers.assembler import Assembler, update
from store.providers.bedrock import parse as bedrock
from store.providers.blocks import call_id, call_part, field, filled
from store.providers.frameworks.usage import LANGCHAIN
from store.providers.gemini import parse as gemini
from store.providers.interface import Framework, RawMessage, RawReply, stop_reason
from store.providers.media import attachments
from store.providers.openai_chat import parse as chat
from store.providers.openai_responses import items
from store.providers.openai_responses import parse as responses
from store.providers.parts import (
    CallPart,
    ImagePart,
    Media,
    OpaquePart,
    Part,
    ReasoningPart,
    ResultPart,
    TextPart,
    ThinkingPart,
    arguments,
    calls_in,
)
from store.providers.requests.prefixes import unmarked
from store.values import Block, Role, StopReason

FORMAT = "langchain"
THOUGHTS = (
    *anthropic.THINKING,
    "reasoning",
    "reasoning_content",
)  # the types of block that hold thinking
HOST = "history_store_host"  # in a reply's metadata, where the middleware knows who ran the call
OPTIONS = ("detail", "citations", "title", "context")  # of an attachment
_ROLES: dict[str, Role] = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_SYNONYMS = {"user": "human", "assistant": "ai", "developer": "system", "function": "tool"}
_KEPT = ("name", "tool_calls", "invalid_tool_calls", "tool_call_id", "additional_kwargs")
_FIELDS = ("type", "role", "content", "status", "response_metadata", "usage_metadata", *_KEPT)
# What a provider's package reads from a reply's metadata when it sends that reply back.
_KEPT_METADATA = ("model_provider", "output_version", "container")
_MEDIA = ("image", "audio", "video", "file")
_CALLS = ("tool_use", "function_call", "tool_call", "tool_call_chunk", "invalid_tool_call")
_STREAM_KEYS = ("index", "partial_json")
_GEMINI_SIGNATURES = "__gemini_function_call_thought_signatures__"
_STOP_KEYS = ("stop_reason", "stopReason", "finish_reason", "done_reason", "status")
_STOPS: dict[str, StopReason] = {
    **anthropic.STOPS,
    **bedrock.STOPS,
    **chat.STOPS,
    **gemini.STOPS,
    **responses.STOPS,
}
# Where a provider's own report of usage is kept. It has more of what changes a price.
_REPORTS = {
    "token_usage": {"prompt_tokens", "completion_tokens"},
    "usage": {"input_tokens", "output_tokens", "cache_read_input_tokens"},
}


def _unwrap(value: object) -> Block | None:
    """A message object's fields. Its artifact and parsed output may be anything, and stay out."""
    if not hasattr(value, "lc_id") or not hasattr(value, "response_metadata"):
        return None
    found: Block = {key: getattr(value, key) for key in _FIELDS if hasattr(value, key)}
    extras = {key: item for key, item in found["additional_kwargs"].items() if key != "parsed"}
    return found | {"additional_kwargs": extras}


def _opened(message: Block) -> Block:
    """The fields of a message, from within the wrappers of `messages_to_dict` and `dumpd`."""
    match message:
        case {"lc": 1, "id": [*_, str(kind)], "kwargs": dict(fields)}:
            return fields | {"type": kind}
        case {"type": str(kind), "data": dict(fields)}:
            return fields | {"type": kind}
    return message


def _kind(fields: Block) -> str:
    kind = str(fields.get("type", "chat")).removesuffix("Chunk").removesuffix("Message").lower()
    kind = str(fields.get("role")) if kind == "chat" else kind
    return _SYNONYMS.get(kind, kind)


def _owns_message(message: Block) -> bool:
    fields = _opened(message)
    return "type" in fields and "content" in fields and _kind(fields) in _ROLES


def _knows_block(block: Block) -> bool:
    return "content" in block and str(block.get("type")) in _ROLES


def _read_message(message: Block) -> list[RawMessage]:
    fields = _opened(message)
    kind = _kind(fields)
    if kind not in _ROLES:
        raise InvalidInputError(f"A LangChain message's type must be one of: {', '.join(_ROLES)}.")
    content = field(fields, "content", str | list, "A LangChain message")
    about = field(fields, "response_metadata", dict | None, "A LangChain message") or {}
    extras = field(fields, "additional_kwargs", dict | None, "A LangChain message") or {}
    fields = fields | {"additional_kwargs": {key: item for key, item in extras.items() if item}}
    kept = {key: fields[key] for key in _KEPT if fields.get(key)}
    if isinstance(content, str) and kind != "tool" and not kept:
        return [RawMessage(_ROLES[kind], content)]
    if fields.get("status") == "error":
        kept["status"] = "error"
    if metadata := {key: about[key] for key in _KEPT_METADATA if about.get(key)}:
        kept["response_metadata"] = metadata
    return [RawMessage(_ROLES[kind], [{"type": kind, "content": unmarked(content)} | kept], FORMAT)]


def _read_response(message: Block) -> RawReply:
    [said] = _read_message(message)
    fields = _opened(message)
    about = fields.get("response_metadata") or {}
    stop = _stop(about, said)
    if str(fields.get("type")).endswith("Chunk") and not (stop or fields.get("usage_metadata")):
        raise InvalidInputError(
            "response is one chunk of a LangChain stream, not a whole reply. Pass the stream to "
            "`add_stream`, or add all its chunks together with + and pass the sum."
        )
    own = (about[key] for key, counts in _REPORTS.items() if _has_counts(about.get(key), counts))
    usage: Any = next(own, fields.get("usage_metadata"))
    match fields.get("usage_metadata"):
        case {"total_cost": 0}:  # LangChain's own cache answered, and no provider was called
            usage = usage | {"cost": 0}
    report = about | {"usage": usage, "output": fields["content"]}
    model = about.get("model_name") or about.get("model") or about.get("model_id")
    return RawReply(
        said,
        model,
        stop,
        about.get("id"),
        hosts.named(about.get(HOST) or about.get("model_provider")),
        report,
    )


def _has_counts(report: object, counts: set[str]) -> bool:
    return isinstance(report, dict) and counts <= report.keys()


def _stop(about: Block, said: RawMessage) -> StopReason | None:
    match said.content:
        case [{"additional_kwargs": {"refusal": _}} | {"content": [*_, {"type": "refusal"}]}]:
            return "refused"
    return _stated_stop(about)


def _stated_stop(about: Block) -> StopReason | None:
    """Why the model stopped, by a reply's `response_metadata`."""
    details = about.get("incomplete_details")
    stated = [details.get("reason") if isinstance(details, dict) else None]
    stated += map(about.get, _STOP_KEYS)
    return next(filter(None, (stop_reason(each, _STOPS) for each in stated)), None)


def read(blocks: list[Block]) -> list[Part]:
    return [part for message in blocks for part in _read_whole(message)]


def _read_whole(message: Block) -> list[Part]:
    content = field(message, "content", str | list, "A LangChain message")
    blocks = [_block(each) for each in ([content] if isinstance(content, str) else content) if each]
    if message["type"] == "ai":
        return _read_reply(message, blocks)
    said = [attachments.with_options(_read_content(block), _options(block)) for block in blocks]
    if message["type"] != "tool":
        return said
    id = call_id(message.get("tool_call_id") or message.get("name"))
    failed = message.get("status") == "error"
    return [ResultPart(id, tuple(said), failed, FORMAT, message)]


def _block(given: Any) -> Block:
    match given:
        case str():
            return {"type": "text", "text": given}
        case {"type": "non_standard", "value": dict(block)} | dict(block):
            return {key: value for key, value in block.items() if key not in _STREAM_KEYS} | (
                {"input": arguments(CallPart("", "", str(block["partial_json"])))}
                if block.get("partial_json")
                else {}
            )
    raise InvalidInputError("A LangChain message's content must be text, or a list of blocks.")


def _read_content(block: Block) -> Part:
    kind = block.get("type")
    match block:
        case {"type": "text", "text": str(text)} | {"refusal": str(text)}:
            return TextPart(text)
        case {"type": "text-plain", "text": str(text)} | {"source_type": "text", "text": str(text)}:
            return TextPart(text, anthropic.FORMAT)  # a document there, and words elsewhere
        case {"type": "image" | "document" | "search_result", "source": _}:
            return anthropic.read([block])[0]
        case {"type": "image_url" | "input_audio"} | {"type": "file", "file": dict()}:
            return chat.read([block])[0]
        case {"type": "input_text" | "input_image" | "input_file"}:
            return responses.read([block])[0]
    if kind in (*_MEDIA, "media", "text-plain"):
        media = _media(block)
        return ImagePart(media) if kind == "image" else attachments.part_of(media)
    return OpaquePart(FORMAT, block)


def _options(block: Block) -> Block:
    places = (block.get("metadata"), block.get("extras"), block.get("image_url"), block)
    given = (each for each in places if isinstance(each, dict))
    return {key: each[key] for each in given for key in OPTIONS if each.get(key)}


def _media(block: Block) -> Media:
    extras = block.get("extras") or block.get("metadata")
    name = block.get("filename") or (extras.get("filename") if isinstance(extras, dict) else None)
    if data := block.get("base64") or block.get("data"):
        return attachments.inline(block.get("mime_type"), data, name)
    if url := block.get("url") or block.get("file_uri"):
        return attachments.at_url(url, block.get("mime_type"), name)
    return Media(held=bool(block.get("file_id") or block.get("id")))


def _read_reply(message: Block, blocks: list[Block]) -> list[Part]:
    """Calls are listed beside the content, and most providers' content repeats them."""
    extras = message.get("additional_kwargs") or {}
    calls = _calls(message, extras)
    said: list[Part] = []
    if isinstance(reasoning := extras.get("reasoning_content"), str):
        said.append(ReasoningPart(reasoning, "reasoning_content", chat.FORMAT))
    for kind, run in groupby(blocks, _run_of):
        if kind == "call":
            said += (part for block in run for part in _placed_call(block, calls))
        elif kind == "item":
            said += responses.read(items.merged_items([*map(_item, run)]))
        elif kind == "anthropic":
            said += anthropic.read([_without_nulls(block) for block in run])
        else:
            said += map(_read_thought if kind == "thought" else _read_content, run)
    if not any(isinstance(part, TextPart) for part in said) and isinstance(
        extras.get("refusal"), str
    ):
        said.append(TextPart(extras["refusal"]))
    return [*said, *calls]


def _run_of(block: Block) -> str:
    """Whose form a block of a reply is in."""
    kind = str(block.get("type"))
    if kind in _CALLS or kind == "custom_tool_call":
        return "call"
    if kind in ("text", "refusal", "reasoning") and str(block.get("id")).startswith(
        ("msg_", "rs_")
    ):
        return "item"
    if kind in ("reasoning", "reasoning_content"):
        return "thought"
    if kind == "text":
        return "anthropic" if filled(block) <= {"type", "text", "citations"} else "other"
    if kind in _MEDIA or (kind.startswith("server_tool_") and kind != "server_tool_use"):
        return "other"
    if block.keys() >= {"type", "id"} and responses.knows_block(block):
        return "item"
    return "anthropic" if anthropic.knows_block(block) else "other"


def _without_nulls(block: Block) -> Block:
    return {key: value for key, value in block.items() if value is not None}


def _item(block: Block) -> Block:
    """An item of the Responses API, as it was before LangChain reshaped it."""
    extras = field(block, "extras", dict | None, "A block") or {}
    if block["type"] in ("text", "refusal"):
        text = field(block, block["type"], str, "A text block")
        return items.message_item(block["id"], text, block.get("phase") or extras.get("phase"))
    if block["type"] != "reasoning":
        return block
    summary = field(block, "summary", list | None, "A reasoning block") or []
    texts = [field(each, "text", str, "A summary") for each in summary] or [block.get("reasoning")]
    return items.reasoning_item(block["id"], texts, (block | extras).get("encrypted_content"))


def _read_thought(block: Block) -> Part:
    match block:
        case {"reasoning_content": {"signature": str(seal)} as thought}:
            return bedrock.thinking_part(thought.get("text"), seal)
        case {"extras": {"signature": str(seal)}}:
            return anthropic.thinking_part(block.get("reasoning"), seal)
    return ThinkingPart()


def _calls(message: Block, extras: Block) -> list[CallPart]:
    signatures = field(extras, _GEMINI_SIGNATURES, dict | None, "A LangChain message") or {}
    calls = [
        gemini.signed(
            call_part(call.get("id"), name, call.get("args")), signatures.get(str(call.get("id")))
        )
        for key in ("tool_calls", "invalid_tool_calls")
        for call in field(message, key, list | None, "A LangChain message") or ()
        if (name := field(call, "name", str | None, "A tool call"))
    ]
    if not calls and extras.get("tool_calls"):  # where old releases kept them
        [old] = chat.read_message({"role": "assistant", "tool_calls": extras["tool_calls"]})
        assert not isinstance(old.content, str)
        return calls_in(chat.read(old.content))
    return calls


def _placed_call(block: Block, calls: list[CallPart]) -> Iterator[Part]:
    """The call that stands at this place in the content. It is taken out of `calls`."""
    id = call_id(block.get("call_id") or block.get("id"))
    call = next((each for each in calls if each.id == id), None)
    if call:
        calls.remove(call)
    elif isinstance(name := block.get("name"), str):
        call = call_part(id, name, block.get("args", block.get("input")))
    match block:
        case {"type": "function_call" | "custom_tool_call", "call_id": str()}:
            yield from responses.read([block])
        case {"extras": {"item_id": str(item)}} if call:
            yield items.call_item(call, item)
        case {"type": "tool_use", "caller": {"tool_id": _}} if call:
            yield call._replace(format=anthropic.FORMAT, raw=_without_nulls(block))
        case _ if call:
            yield call


def _thoughts(block: Block) -> Iterator[object]:
    match block:
        case {"type": "ai", "content": content}:
            yield [{"role": "assistant"} | block.get("additional_kwargs", {})]
            yield content if isinstance(content, list) else []
        case {"type": "reasoning", "reasoning": str(text)}:
            yield text


class _LangChainAssembler(Assembler):
    """What a chat model's `stream` and `astream` give."""

    def __init__(self, stream: object) -> None:
        super().__init__(stream)
        self._chunks: list[Any] = []
        self._about: Block = {}
        self._has_usage = False

    @staticmethod
    def recognises(event: object) -> bool:
        return hasattr(event, "lc_id") and hasattr(event, "usage_metadata")

    def add(self, event: Any) -> None:
        self._chunks.append(event)
        self.text += event.text
        # Adding chunks would join a value that a server repeats: "stopstop".
        update(self._about, event.response_metadata)
        self._has_usage |= bool(event.usage_metadata)
        # A model that cannot stream gives one whole message. LangChain also marks a last chunk
        # when a server's stream just ends early, so a server must have reported something.
        is_last = getattr(event, "chunk_position", "last") == "last"
        is_whole = is_last and (self._has_usage or "model_provider" not in self._about)
        self.finished |= is_whole or _stated_stop(self._about) is not None

    def response(self) -> Block:
        first, *rest = self._chunks
        whole = first.model_copy(deep=True) + rest if rest else first
        return (_unwrap(whole) or {}) | {"type": "ai", "response_metadata": self._about}

    def reply_so_far(self) -> RawReply:
        return _read_response(self.response())


FRAMEWORK = Framework(
    name=FORMAT,
    stored=FORMAT,
    host=hosts.UNKNOWN,
    unwrap=_unwrap,
    knows_block=_knows_block,
    owns_message=_owns_message,
    owns_response=lambda data: _owns_message(data) and _kind(_opened(data)) == "ai",
    read=read,
    thoughts=_thoughts,
    read_message=_read_message,
    read_response=_read_response,
    assembler=_LangChainAssembler,
    usage=LANGCHAIN,
)
