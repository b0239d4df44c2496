"""A loopback stand-in for the providers' HTTP APIs, which applies their rules and plays a script.

    with ModelServer() as server:
        server.script("Hello!", anthropic_reply([tool_use("c1")]), 500)
        client = anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0)
        # For OpenAI: base_url=server.url + "/v1". The others take server.url as it is.

A scripted item is a reply's text, a whole response, an HTTP status to fail with, or a function
from the request to one of those. When the script has run out, the reply is "OK".
Most APIs' replies come as a stream of events if the request asks for that.
"""

import itertools
import json
import re
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.support import rules
from tests.support.events import as_sse, events_of

CLAUDE = "claude-sonnet-4-5"
GPT = "gpt-4o"
GEMINI = "gemini-3-flash-preview"
BEDROCK_CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
QWEN = "qwen3:8b"
_numbers = itertools.count(1)


def text(words):
    return {"type": "text", "text": words}


def thinking(signature, words="Let me see."):
    return {"type": "thinking", "thinking": words, "signature": signature}


def tool_use(id, name="look", **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def chat_call(id, name="look", arguments="{}"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def function_call(id, name="look", arguments="{}"):
    call = {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
    return call | {"id": f"fc_{next(_numbers)}"}


def reasoning(sealed="sealed"):
    item = {"type": "reasoning", "summary": [], "encrypted_content": sealed}
    return item | {"id": f"rs_{next(_numbers)}"}


def web_search(action):
    item = {"type": "web_search_call", "status": "completed", "action": {"type": action}}
    return item | {"id": f"ws_{next(_numbers)}"}


def output_message(words):
    content = [{"type": "output_text", "text": words, "annotations": []}]
    item = {"type": "message", "role": "assistant", "status": "completed", "content": content}
    return item | {"id": f"msg_{next(_numbers)}"}


def anthropic_reply(content, model=CLAUDE, **usage):
    blocks = [text(content)] if isinstance(content, str) else content
    calls = any(block["type"] == "tool_use" for block in blocks)
    return {
        "id": f"msg_{next(_numbers)}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": blocks,
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 10, "output_tokens": 5} | usage,
    }


def chat_reply(content, calls=None, model=GPT, **usage):
    message = {"role": "assistant", "content": content} | ({"tool_calls": calls} if calls else {})
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return {
        "id": f"chatcmpl-{next(_numbers)}",
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [choice],
        "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15} | usage,
    }


def responses_reply(output, model=GPT, **usage):
    details = {
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    return {
        "id": f"resp_{next(_numbers)}",
        "object": "response",
        "created_at": 0,
        "status": "completed",
        "model": model,
        "output": [output_message(output)] if isinstance(output, str) else output,
        "usage": {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15} | details | usage,
    }


def gemini_reply(parts, model=GEMINI, finish="STOP", **usage):
    content = {"role": "model", "parts": [{"text": parts}] if isinstance(parts, str) else parts}
    counts = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
    return {
        "responseId": f"gem{next(_numbers)}",
        "modelVersion": model,
        "candidates": [{"content": content, "finishReason": finish}],
        "usageMetadata": counts | usage,
    }


def model_output(words):
    return {"type": "model_output", "content": [text(words)]}


def call_step(id, name="look", **arguments):
    return {"type": "function_call", "id": id, "name": name, "arguments": arguments}


def interaction(steps, model=GEMINI, **usage):
    steps = [model_output(steps)] if isinstance(steps, str) else steps
    calls = any(step["type"] == "function_call" for step in steps)
    return {
        "id": f"v1_{next(_numbers)}",
        "object": "interaction",
        "model": model,
        "status": "requires_action" if calls else "completed",
        "steps": steps,
        "usage": {"total_input_tokens": 10, "total_output_tokens": 5} | usage,
    }


def bedrock_reply(content, model=None, **usage):
    """Bedrock's responses name no model."""
    blocks = [{"text": content}] if isinstance(content, str) else content
    return {
        "output": {"message": {"role": "assistant", "content": blocks}},
        "stopReason": "tool_use" if any("toolUse" in block for block in blocks) else "end_turn",
        "usage": {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15} | usage,
        "metrics": {"latencyMs": 1},
    }


def ollama_reply(content, calls=None, model=QWEN, **fields):
    message = {"role": "assistant", "content": content} | ({"tool_calls": calls} if calls else {})
    counts = {"prompt_eval_count": 10, "eval_count": 5}
    return {
        "model": model,
        "message": message | fields,
        "done": True,
        "done_reason": "stop",
    } | counts


# By the pattern of its path, each API's format and its reply. Some paths name the model.
_APIS = {
    "/v1/messages": ("anthropic", anthropic_reply),
    "/v1/chat/completions": ("openai", chat_reply),
    "/v1/responses": ("responses", responses_reply),
    "/v1(beta)?/models/(?P<model>.+):generateContent": ("gemini", gemini_reply),
    "/v1(beta)?/interactions": ("interactions", interaction),
    "/model/(?P<model>.+)/converse": ("bedrock", bedrock_reply),
    "/model/(?P<model>.+)/invoke": ("anthropic", anthropic_reply),  # Claude's own form, on Bedrock
    "/api/chat": ("ollama", ollama_reply),
}


class ModelServer:
    """`requests` holds the body of each call for a reply, in order."""

    def __init__(self):
        self.requests = []
        self._script = deque()
        self._signatures = rules.Signatures()

    def script(self, *items):
        self._script.extend(items)

    def __enter__(self):
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.answer = self._answer
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def _answer(self, path, request):
        if path == "/v1/messages/count_tokens":
            return 200, {"input_tokens": len(json.dumps(request)) // 4}
        found = next(
            filter(None, (re.fullmatch(pattern, unquote(path)) for pattern in _APIS)), None
        )
        if not found:
            return _error(404, f"no such path: {path}")
        format, reply_of = _APIS[found.re.pattern]
        model = found.groupdict().get("model") or request["model"]
        self.requests.append(request)
        try:
            check_request(format, request, model)
            if format == "anthropic":
                self._signatures.check(*_anthropic_parts(request))
        except rules.Rejected as rule:
            return _error(400, str(rule))
        reply = self._script.popleft() if self._script else "OK"
        if callable(reply):
            reply = reply(request)
        if isinstance(reply, int):
            return _error(reply, "a scripted failure")
        if isinstance(reply, str):
            reply = reply_of(reply, model=model)
        if format == "anthropic":
            self._signatures.issue(reply["content"], *_anthropic_parts(request))
        return 200, reply


def messages_in(request):
    return next(request[key] for key in ("messages", "input", "contents") if key in request)


def check_request(format, request, model, **options):
    """Apply the rules to the body of an HTTP request."""
    if not isinstance(messages := messages_in(request), str):
        tools = request.get("toolConfig", request).get("tools", [])
        system = request.get("system", "")
        rules.check(format, messages, system=system, tools=tools, model=model, **options)


def _anthropic_parts(request):
    return request["messages"], request.get("system", ""), request.get("tools")


def _error(status, message):
    error = {"type": "invalid_request_error", "message": message}
    return status, {"type": "error", "error": error, "message": message}


class _Server(ThreadingHTTPServer):
    request_queue_size = 256  # some tests make hundreds of calls at once


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, reply = self.server.answer(self.path.partition("?")[0], request)
        is_stream = status == 200 and request.get("stream") and "done" not in reply
        body = (as_sse(events_of(reply)) if is_stream else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
