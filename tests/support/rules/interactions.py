"""Gemini's Interactions API, with the whole conversation in `input`."""

import re

from tests.support.rules.common import check_encodable, require
from tests.support.rules.media import check_attachment, decoded

_STEPS = {
    "user_input": {"content"},
    "model_output": {"content"},
    "thought": {"signature", "summary"},
    "function_call": {"id", "name", "arguments", "signature"},
    "function_result": {"call_id", "name", "result", "is_error"},
}
_HOSTED = re.compile(
    "(code_execution|file_search|google_maps|google_search|mcp_server_tool|processing|retrieval"
    "|tool_search|url_context)_(call|result)"
)
_MEDIA = {"data", "uri", "mime_type", "resolution", "processing"}
_CONTENT = {
    "text": {"text", "annotations"},
    "image": _MEDIA | {"annotations"},
    "document": _MEDIA,
    "audio": _MEDIA | {"channels", "sample_rate"},
    "video": _MEDIA | {"name"},
}


def check_interactions(steps, *, model=None, may_end_with_reply=False):
    check_encodable(steps)
    needs_signature = not re.search(r"gemini-[12]", model or "gemini-1")
    waiting, used, previous = {}, set(), None
    is_signed = unsigned = False
    for step in steps:
        kind = step.get("type", "")
        require(kind in _STEPS or _HOSTED.fullmatch(kind), "steps are of known types")
        require(kind not in _STEPS or step.keys() - {"type"} <= _STEPS[kind], "fields are known")
        require(previous or kind == "user_input", "a user speaks first")
        is_early = kind == "user_input" or (previous == "function_result" != kind)
        require(not (is_early and waiting), "results directly follow their calls")
        if kind in ("user_input", "model_output"):
            _check_content(step["content"])
        elif kind == "thought":
            require(step.get("signature") and decoded(step["signature"]), "a thought is signed")
        elif kind == "function_call":
            require(step["id"] and step["id"] not in used, "call ids are unique")
            require(re.fullmatch(r"[a-zA-Z_][\w.:-]{0,127}", step["name"], re.A), "names are plain")
            require(isinstance(step["arguments"], dict), "arguments are an object")
            unsigned |= not (is_signed or step.get("signature"))
            waiting[step["id"]] = step["name"]
            used.add(step["id"])
        elif kind == "function_result":
            require(step["call_id"] in waiting, "a result follows its call")
            require(step.get("name") == waiting.pop(step["call_id"]), "a result names its tool")
            _check_result(step["result"], model or "gemini-3")
        is_callers = kind in ("user_input", "function_result")
        is_signed = not is_callers and (is_signed or bool(step.get("signature")))
        unsigned &= kind != "user_input"  # only the turn in progress is checked
        previous = kind
    require(not waiting, "each call has a result")
    require(not (unsigned and needs_signature), "calls follow a signed thought")
    is_asking = previous in ("user_input", "function_result")
    require(may_end_with_reply or is_asking, "the last step is the caller's")


def _check_result(result, model):
    require(result != "", "a result is not empty")
    if isinstance(result, list):
        _check_content(result)
        is_text = all(block["type"] == "text" for block in result)
        require(is_text or not re.search("gemini-[12]", model), "only newer models take files here")


def _check_content(blocks):
    require(blocks, "content is not empty")
    for block in blocks:
        kind = block.get("type")
        require(kind in _CONTENT and block.keys() - {"type"} <= _CONTENT[kind], "blocks are known")
        if kind == "text":
            require(block["text"], "text is not empty")
            continue
        require(("data" in block) != ("uri" in block), "an attachment has data or a uri")
        if "data" in block:
            medium = block["mime_type"].partition("/")[0]
            require(
                kind == (medium if medium in _CONTENT.keys() - {"text"} else "document"),
                "a block suits its file",
            )
            check_attachment("gemini", block["mime_type"], block["data"])
