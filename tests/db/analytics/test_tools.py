"""`history_tools`: each call with its arguments and its own result."""

import json
from datetime import UTC, datetime

import pytest
from alembic import command as alembic
from alembic.config import Config

from tests.support import programs
from tests.support.known_history import on

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
TOOLS = "SELECT channel, name, call_id, arguments, status, result FROM history_tools"


def chat_calls(*calls):
    made = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, name, arguments in calls
    ]
    return {"role": "assistant", "content": None, "tool_calls": made}


def use(id, name, **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def result(id, content, **more):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **more}


def item(kind, id, **more):
    return {"type": kind, "call_id": id, **more}


@pytest.fixture
def tools(sql):
    def rows():
        found = sql(f"{TOOLS} ORDER BY channel, name")
        return [(name, json.loads(given), *rest) for _, name, _, given, *rest in found]

    return rows


@pytest.fixture
def three_formats(sync):
    sync.add("anthropic", [use("x", "a", city="Łódź"), use("y", "b")], role="assistant")
    two = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    sync.add("anthropic", [result("y", two, is_error=True), result("x", "sunny")], message_id=1)
    odd = r'{"text": "\u0000 \\u0000 \ud800"}'
    calls = chat_calls(("x", "c", odd), ("y", "d", '{"body": "once up'), ("z", "e", '{"n": NaN}'))
    sync.add_messages("chat", [calls, {"role": "tool", "tool_call_id": "x", "content": "first"}])
    sync.add_messages("chat", [chat_calls(("x", "f", ""))])
    sync.add_tool_result("chat", "x", "second")
    call = item("function_call", "x", name="g", arguments="[1]")
    sync.add_messages("responses", [call, item("function_call_output", "x", output="")])
    return [
        ("a", {"city": "Łódź"}, "ok", "sunny"),
        ("b", {}, "error", "one\ntwo"),
        ("c", {"text": "\ufffd \\u0000 \ufffd"}, "ok", "first"),
        ("d", {"arguments": '{"body": "once up'}, "unanswered", None),
        ("e", {"arguments": '{"n": NaN}'}, "unanswered", None),
        ("f", {}, "ok", "second"),
        ("g", {"arguments": "[1]"}, "ok", ""),
    ]


def test_a_result_follows_its_message_through_an_edit_and_a_deletion(sync, three_formats, tools):
    assert tools() == three_formats
    sync.edit("anthropic", 1, [result("x", "rainy"), result("y", "three")])
    assert [row[2:] for row in tools()[:2]] == [("ok", "rainy"), ("ok", "three")]
    sync.delete("anthropic", 1)
    assert [row[2:] for row in tools()[:2]] == [("unanswered", None)] * 2


def test_a_result_has_its_size_and_the_time_that_it_took(sync, sql):
    sync.add("c", [use(name, name) for name in "abcd"], role="assistant", at=NOON)
    with on("2026-03-01T12:00:02.500Z"):
        alone = sync.add_tool_result("c", "a", "word " * 100)
    shared = sync.add("c", [result("b", "word " * 299), result("c", "word " * 100)], at=NOON)
    a, b, c, d = sql("SELECT result_tokens, duration_ms FROM history_tools ORDER BY name")
    assert (a, d) == ((alone.tokens, 2500), (None, None))
    assert [b[0], c[0]] == pytest.approx([shared.tokens * 0.75, shared.tokens * 0.25], abs=2)
    assert (b[1], c[1]) == (None, None)


@pytest.mark.parametrize("at_once", [True, False])
def test_results_with_no_id_answer_by_name_and_in_order(sync, tools, at_once):
    calls = [{"function": {"name": name, "arguments": {"n": n}}} for n, name in enumerate("aab")]
    said = [{"role": "assistant", "content": "", "tool_calls": calls}]
    said += [{"role": "tool", "tool_name": n, "content": f"{n}{i}"} for i, n in enumerate("baa")]
    for some in [said] if at_once else [[each] for each in said]:
        stored = sync.add_messages("c", some, format="ollama")

    def results():
        return {arguments["n"]: text for _, arguments, _, text in tools()}

    assert results() == {0: "a1", 1: "a2", 2: "b0"}
    sync.delete("c", stored[-1])
    assert results() == {0: "a1", 1: None, 2: "b0"}


@pytest.mark.slow
def test_the_upgrade_fills_the_new_columns(sync, url, three_formats, tools, sql, monkeypatch):
    refusal = {"role": "assistant", "content": None, "refusal": "No."}
    usage = {"prompt_tokens": 1, "completion_tokens": 1}
    sync.add_response("stops", {"choices": [{"message": refusal}], "usage": usage})
    text = [{"type": "output_text", "text": "Once", "annotations": []}]
    cut = {"type": "message", "role": "assistant", "status": "incomplete", "content": text}
    sync.add_messages("stops", [cut, {"role": "assistant", "content": "Done."}])
    sync.add_messages("stops", [chat_calls((f"c{n}", "z", "{}")) for n in range(60)])
    sync.close()
    monkeypatch.setenv("HISTORY_STORE_URL", url)
    config = Config(programs.ROOT / "alembic.ini")
    alembic.downgrade(config, "0003")
    alembic.upgrade(config, "head")
    assert tools() == [*three_formats, *[("z", {}, "unanswered", None)] * 60]
    reasons = sql("SELECT stop_reason FROM history_log WHERE channel = 'stops' ORDER BY seq")
    assert reasons == [("refused",), ("length",), (None,), *[("tool_call",)] * 60]
    assert sql("SELECT stop_reason FROM history_usage") == [("refused",)]


def test_show_prints_calls_results_and_attachments(sync, three_formats, cli):
    link = {"type": "image", "source": {"type": "url", "url": "https://example.com/cat.png"}}
    sync.add("anthropic", [{"type": "text", "text": "Look"}, link], at=NOON)
    shown = cli("show", "anthropic", "--timezone", "Asia/Kolkata").stdout
    for line in ('[call] a {"city":', "[error of b] one", "[result of a] sunny", "cat.png]"):
        assert line in shown
    assert "2026-03-01 17:30:00" in shown
