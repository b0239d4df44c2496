"""A loopback server that plays a stream of events, and each provider's real client to read it.

with StreamServer() as server, ExitStack() as clients:
    server.play("anthropic", events)
    stream = blocking("anthropic", server.url, clients)()
"""

import base64
import json
import struct
import threading
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

QUESTION = [{"role": "user", "content": "Hi"}]
_GOOGLES = ("gemini", "interactions")


class StreamServer:
    """After the events it will "end" the body, "drop" the connection, or "wait" for the client."""

    def play(self, format, events, then="end"):
        self.hung_up = threading.Event()
        self._http.script = format, events, then, self.hung_up

    def refuse(self, status):
        self._http.script = status

    def __enter__(self):
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self.requests = self._http.requests = []  # the body of each, as bytes
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = 20

    def do_POST(self):
        self.server.requests.append(self.rfile.read(int(self.headers["Content-Length"])))
        if isinstance(self.server.script, int):
            self.send_error(self.server.script)
            return
        format, events, then, hung_up = self.server.script
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        frames = [_frame(format, event) for event in events]
        with suppress(ConnectionError):
            self.wfile.write(b"".join(b"%x\r\n%b\r\n" % (len(frame), frame) for frame in frames))
            if then == "end":
                self.wfile.write(b"0\r\n\r\n")
            elif then == "wait":
                self.rfile.read(1)
        hung_up.set()

    def log_message(self, *_):
        pass


def _frame(format, event):
    if format == "bedrock":
        return _aws_frame(*next(iter(event.items())))
    if format == "ollama":
        return f"{json.dumps(event)}\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _aws_frame(kind, fields):
    """Two lengths, string headers and a payload, with a checksum after the lengths and the end."""
    headers = b""
    for name, value in ((b":message-type", b"event"), (b":event-type", kind.encode())):
        headers += bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
    payload = json.dumps(fields, default=lambda data: base64.b64encode(data).decode()).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def blocking(format, url, clients, helper=False):
    """A function that starts a stream. `helper` asks for the SDK's `stream(...)` instead."""
    client = _client(format, url, is_async=False)
    clients.callback(client.close)
    return _starter(format, client, helper)


def asynchronous(format, url, clients, helper=False):
    """The same with the async client. boto3 has none."""
    if format == "bedrock":
        return blocking(format, url, clients)
    client = _client(format, url, is_async=True)
    clients.push_async_callback(client.aclose if format in _GOOGLES else client.close)
    return _starter(format, client, helper)


def _client(format, url, is_async):
    options = {"base_url": url, "api_key": "none", "max_retries": 0}
    if format == "anthropic":
        import anthropic

        return (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(**options)
    if format in _GOOGLES:
        from google import genai

        client = genai.Client(api_key="none", vertexai=False, http_options={"base_url": url})
        client.aio.owner = client  # which closes its connections when it is collected
        return client.aio if is_async else client
    if format == "bedrock":
        import boto3

        keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
        return boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)
    if format == "ollama":
        import ollama

        return (ollama.AsyncClient if is_async else ollama.Client)(url)
    import openai

    return (openai.AsyncOpenAI if is_async else openai.OpenAI)(**options)


def _starter(format, client, helper):
    if format == "gemini":
        return lambda: client.models.generate_content_stream(model="m", contents="Hi")
    if format == "interactions":
        return lambda: client.interactions.create(model="m", input="Hi", stream=True)
    if format == "bedrock":
        return lambda: client.converse_stream(modelId="m", messages=[])
    if format == "ollama":
        return lambda: client.chat("m", QUESTION, stream=True)
    if format == "anthropic":
        api, request = client.beta.messages, {"messages": QUESTION, "max_tokens": 9}
    elif format == "responses":
        api, request = client.responses, {"input": "Hi"}
    else:
        api, request = client.chat.completions, {"messages": QUESTION}
    if helper:
        return lambda: api.stream(model="m", **request)
    return lambda: api.create(model="m", stream=True, **request)
