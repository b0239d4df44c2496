"""A history that has something of everything, and its export."""

import io
import json
from datetime import UTC, datetime

from store.transfer import export


def day(number):
    return datetime(2026, 3, number, 12, 0, 0, 123456, tzinfo=UTC)


def reply(*blocks, tokens=900):
    usage = {"input_tokens": tokens, "output_tokens": 5}
    said = {"role": "assistant", "content": blocks, "stop_reason": "end_turn"}
    return said | {"id": "msg_1", "model": "claude-sonnet-4-5", "usage": usage}


def fill(history):
    """Something for every type of record."""
    history.add("gone", "bye", author_id=9)
    history.add_response("gone", reply({"type": "text", "text": "Bye"}))
    history.forget(channel="gone")
    history.import_legacy({"Zoë": [("hi", "Hello\u2028")]})
    history.add("a", "before", at=day(1), author_id=2, guild_id=5)
    history.reset("a")
    for n in range(12):
        history.add(
            "a", f"word {n} " * 30, author="Ada", author_id=1, message_id=f"m{n}", at=day(2)
        )
    history.summarize("a", lambda *_: "So far.", max_tokens=300)
    history.add("a", "=1+1", author="Lin", author_id=2, at=day(3), metadata={"z": 1, "a": -0.0})
    call = {"type": "tool_use", "id": "t1", "name": "sky", "input": {"z": 1e23, "a": "é"}}
    context = history.context("a", model="claude-sonnet-4-5", max_tokens=2000)
    sent = history.add_response("a", reply(call, tokens=context.tokens * 3 // 2), context=context)
    history.link(sent, "B", "a", "_c")
    history.add_tool_result("a", "t1", "blue")
    history.add_usage("a", {"input_tokens": 3, "output_tokens": 1}, label="side")
    history.edit("a", "m11", "mended")
    history.delete("a", "m10", "never seen")
    history.set_preferences(1, max_messages=3)
    history.remember(1, "Has a cat.", key="pet", source=history.get("a", message_id="m0"))


def exported(history, **options):
    out = io.StringIO(newline="")
    export(history, out, **options)
    return out.getvalue()


def records(text, type=None):
    found = map(json.loads, text.splitlines())
    return [record for record in found if type in (None, record["type"])]


def kinds(text):
    return [record["type"] for record in records(text)]
