import inspect
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anthropic
import openai
import pytest

from store import InvalidInputError
from store.summarizers import anthropic_summarizer, openai_summarizer

ANSWERS = {
    "/chat/completions": {
        "id": "1",
        "object": "chat.completion",
        "created": 1,
        "model": "small",
        "choices": [
            {
                "index": 0,
                "finish_reason": "stop",
                "message": {"role": "assistant", "content": "Ann has a cat."},
            }
        ],
        "usage": {"prompt_tokens": 70, "completion_tokens": 7, "total_tokens": 77},
    },
    "/v1/messages": {
        "id": "1",
        "type": "message",
        "role": "assistant",
        "model": "small",
        "content": [{"type": "text", "text": "Ann has a cat."}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 70, "output_tokens": 7},
    },
}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(
            json.loads(self.rfile.read(int(self.headers["content-length"])))
        )
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(ANSWERS[self.path]).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def model():
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("make", "sdk"),
    [
        (openai_summarizer, openai.OpenAI),
        (openai_summarizer, openai.AsyncOpenAI),
        (anthropic_summarizer, anthropic.Anthropic),
        (anthropic_summarizer, anthropic.AsyncAnthropic),
    ],
)
async def test_a_client_summarizes_and_its_usage_is_recorded(history, sql, model, make, sdk):
    for _ in range(40):
        await history.add("c", "My cat is Miso.\nBob: and I am a dog", author="Ann")
    client = sdk(api_key="none", base_url=f"http://127.0.0.1:{model.server_port}", max_retries=0)
    summary = await history.summarize("c", make(client, "small", max_tokens=99), max_tokens=200)
    if inspect.isawaitable(closing := client.close()):
        await closing

    assert summary == "Ann has a cat."
    tasks = [json.loads(request["messages"][-1]["content"]) for request in model.requests]
    assert [task["summary_so_far"] for task in tasks[:2]] == [None, summary]
    assert {line["name"] for line in tasks[0]["messages"]} == {"Ann"}
    assert {(r["model"], r["max_tokens"]) for r in model.requests} == {("small", 99)}
    turns = sql("select label, model, input_tokens, output_tokens from history_turns")
    assert turns == [("summary", "small", 70, 7)] * len(tasks)


def test_the_wrong_kind_of_client_is_refused():
    with pytest.raises(InvalidInputError, match=r"client\.messages\.create"):
        anthropic_summarizer(object(), "small")
