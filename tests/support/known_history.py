"""A small history whose figures are known, and the replies that it is made of."""

from datetime import datetime

import pytest
import time_machine

from store import SyncHistoryStore

PRICES = {"big": {"input": 10, "output": 50, "cache_read": 1}, "small": {"input": 1, "output": 5}}


def reply(model, content, fresh=0, read=0, written=0, output=0):
    usage = {
        "input_tokens": fresh,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "output_tokens": output,
    }
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    message = {"type": "message", "role": "assistant", "model": model}
    return message | {"content": blocks, "usage": usage}


def call(call_id, name):
    return {"type": "tool_use", "id": call_id, "name": name, "input": {}}


def on(moment):
    return time_machine.travel(datetime.fromisoformat(moment), tick=False)


@pytest.fixture
def known(url):
    """Three days of a guild channel and two DMs."""
    alice, bob = {"author": "Alice", "author_id": 42}, {"author": "Bob", "author_id": 7}
    with SyncHistoryStore(url, prices=PRICES) as history:
        with on("2026-03-01T23:30Z"):  # 2 March in the server's zone
            history.add("general", "hello", guild_id="g1", dm=False, message_id=1, **alice)
            history.add_response("general", reply("big", "hi", 1000, output=100), latency_ms=900)
            history.add("general", "weather?", **bob)
            calls = [call("a", "weather"), call("b", "weather"), call("c", "clock")]
            history.add_response(
                "general", reply("big", calls, 500, 2000, 500, 100), latency_ms=3000, label="agent"
            )
            history.add_tool_result("general", "a", "sunny")
            history.add_tool_result("general", "b", "down", is_error=True)
            history.add("dm-alice", "psst", dm=True, **alice)
        with on("2026-03-02T00:30Z"):
            curt = reply("small", "yes?", 200, output=20)
            stored = history.add_response("dm-alice", curt, latency_ms=200)
            history.annotate(stored, {"feedback": "down"})
            history.add("dm-alice", "are you there", author="Alicia", author_id=42)
            history.add("dm-carol", "help", dm=True, author="Carol", author_id=9)
            cut_off = reply("homemade", "sure", 50, output=5) | {"stop_reason": "max_tokens"}
            history.add_response("dm-carol", cut_off)
        with on("2026-03-03T12:00Z"):
            history.add("dm-alice", "hello??", author="Alicia", author_id=42)
            used = {"input_tokens": 800, "output_tokens": 40}
            history.add_usage("general", used, model="small", label="summary")
        history.set_preferences(42, max_messages=4)
    return url


@pytest.fixture
def other_bot(known):
    with SyncHistoryStore(known, bot="other") as history, on("2026-03-01T10:00Z"):
        history.add("general", "not yours", author="Mallory", author_id=42, dm=True)
        history.add_usage("general", {"input_tokens": 5, "output_tokens": 5}, model="homemade")
