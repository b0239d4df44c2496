"""The sessions of Claude Code, Codex and Google's ADK."""

import csv
import json
import sqlite3
from contextlib import closing

import pytest

from store import transfer
from store.importers import chats
from tests.support import rules


def as_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def entry(id, parent, role, content, reply=None, **more):
    message = {"role": role, "content": content, **(reply or {})}
    return {"type": role, "uuid": id, "parentUuid": parent, "sessionId": "s"} | {
        "timestamp": "2026-03-01T09:30:00Z",
        "message": message,
        **more,
    }


def use(id):
    return [{"type": "tool_use", "id": id, "name": "Read", "input": {"path": id}}]


def result(id):
    return [{"type": "tool_result", "tool_use_id": id, "content": f"text of {id}"}]


def answered(output_tokens):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": output_tokens}
    return {"id": "msg_1", "model": "claude-sonnet-4-5", "usage": usage}


def test_a_claude_code_reply_is_one_message_and_one_call_however_it_was_logged(sync, save):
    thinking = [{"type": "thinking", "thinking": "Both files.", "signature": "x"}]
    log = [
        {"type": "summary", "summary": "Of another session", "leafUuid": "elsewhere"},
        {"type": "summary", "summary": "Two files", "leafUuid": "end"},
        entry("ask", None, "user", "Compare them."),
        entry("a0", "ask", "assistant", thinking, answered(1)),
        entry("a1", "a0", "assistant", use("one"), answered(1)),
        entry("r1", "a1", "user", result("one")),
        entry("a2", "a1", "assistant", use("two"), answered(40)),
        entry("r2", "a2", "user", result("two")),
        entry("end", "r2", "assistant", [{"type": "text", "text": "They are alike."}]),
    ]
    transfer.import_file(sync, save(as_lines(log), "s.jsonl"))
    stored, stats = list(sync.messages("s")), sync.stats("s")

    assert [message.role for message in stored] == [
        "user",
        "assistant",
        "tool",
        "tool",
        "assistant",
    ]
    assert [call.id for call in stored[1].tool_calls] == ["one", "two"]
    assert stored[1].metadata == {"thoughts": ["Both files."]}
    assert (stats.turns, stats.input_tokens, stats.output_tokens) == (1, 100, 40)
    assert sync.channels()[0].title == "Two files"
    sync.add("s", "And now?")
    rules.check_context(sync.context("s"))


def test_of_a_claude_code_log_only_what_was_said_on_the_last_branch_is_read(read):
    command = "<command-message>review</command-message><command-name>/review</command-name>"
    typed = {"type": "queued_command", "prompt": "Be quick."}
    log = [
        entry("u1", None, "user", f"{command}<command-args>a.py</command-args>"),
        entry("m", "u1", "user", "The command's own prompt", isMeta=True),
        entry("a1", "m", "assistant", "Looks fine."),
        entry("u2", "a1", "user", "Given up"),
        entry("a2", "u2", "assistant", "Given up too"),
        entry("u3", "a1", "user", "And b.py?"),
        entry("q", "u3", "user", "", type="attachment", attachment=typed),
        entry("sub", None, "user", "A subagent's task", isSidechain=True),
        entry("e", "q", "assistant", "API Error: 529", {"model": "<synthetic>"}),
        entry("i", "e", "user", "[Request interrupted by user]"),
        {"type": "system", "uuid": "cut", "parentUuid": None, "logicalParentUuid": "i"},
        entry("sum", "cut", "user", "This session is being continued", isCompactSummary=True),
        entry("u4", "sum", "user", "Go on."),
    ]
    found = read(as_lines(log), "s.jsonl")

    assert found.texts == ["/review a.py", "Looks fine.", "And b.py?", "Be quick.", "Go on."]
    assert found.skipped == {"steps of subagents": 1, chats.NOTICES: 5, chats.OTHER_BRANCHES: 2}


def test_a_subagents_own_file_is_a_conversation_of_its_own(read):
    log = [entry("u", None, "user", "Find the tests.", isSidechain=True, agentId="a7")]
    assert read(as_lines(log), "agent-a7.jsonl").channels == ["s/a7"]


def logged(kind, **payload):
    return {"timestamp": "2026-03-01T09:30:00Z", "type": kind, "payload": payload}


def item(role, text):
    kind = "output_text" if role == "assistant" else "input_text"
    return logged(
        "response_item", type="message", role=role, content=[{"type": kind, "text": text}]
    )


def counted(total):
    last = {"input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 7}
    info = {"total_token_usage": {"total_tokens": total}, "last_token_usage": last}
    return logged("event_msg", type="token_count", info=info)


def turn(prompt, reply):
    return [
        item("user", prompt),
        logged("event_msg", type="user_message", message=prompt),
        logged("event_msg", type="agent_message", message=reply),
        item("assistant", reply),
    ]


CODEX = [
    logged("session_meta", id="s"),
    item("developer", "The sandbox is read-only."),
    item("user", "<environment_context>\n<cwd>/home</cwd>\n</environment_context>"),
    logged("turn_context", model="gpt-5"),
    *turn("Mend it.", "I will look."),
    logged("response_item", type="function_call", call_id="a", name="shell", arguments="{}"),
    logged("response_item", type="custom_tool_call", call_id="b", name="patch", input="+x"),
    counted(107),
    logged("response_item", type="function_call_output", call_id="a", output="a.py"),
    logged("response_item", type="custom_tool_call_output", call_id="b", output="Done"),
    item("assistant", "Mended."),
    counted(107),
    counted(214),
]


@pytest.mark.parametrize("with_events", [True, False])
def test_a_codex_session_holds_each_word_and_each_model_call_once(sync, save, with_events):
    said = ("user_message", "agent_message")
    log = [line for line in CODEX if with_events or line["payload"].get("type") not in said]
    transfer.import_file(sync, save(as_lines(log), "rollout.jsonl"))
    stored, stats = list(sync.messages("s")), sync.stats("s")

    assert [m.text for m in stored] == ["Mend it.", "I will look.", "a.py", "Done", "Mended."]
    assert [call.arguments for call in stored[1].tool_calls] == [{}, {"input": "+x"}]
    assert (stats.turns, stats.input_tokens, stored[1].usage.cache_read_tokens) == (2, 200, 60)


def test_a_codex_turn_that_was_taken_back_is_hidden_by_the_next_import(sync, save):
    log = [logged("session_meta", id="s"), *turn("One?", "1"), *turn("Two?", "2")]
    transfer.import_file(sync, save(as_lines(log), "rollout.jsonl"))
    log += [logged("event_msg", type="thread_rolled_back", num_turns=1), *turn("Three?", "3")]
    transfer.import_file(sync, save(as_lines(log), "rollout.jsonl"))

    assert [message.text for message in sync.recent("s")] == ["One?", "1", "Three?", "3"]


def test_a_codex_fork_keeps_its_own_id_and_an_early_log_is_read_too(read):
    fork = [logged("session_meta", id="new", forked_from_id="s"), *CODEX]
    header = {"id": "early", "timestamp": "2025-08-01T09:30:00Z", "instructions": None}
    early = [header, {"record_type": "state"}, *(line["payload"] for line in CODEX[1:3])]
    early += [item("user", "Hello")["payload"], item("assistant", "Hi.")["payload"]]

    assert read(as_lines(fork), "fork.jsonl").channels == ["new"]
    assert read(as_lines(early), "early.jsonl").said == [("user", "Hello"), ("assistant", "Hi.")]


@pytest.mark.parametrize("name", ["adk.db", "events.csv"])
def test_adk_sessions_of_one_id_stay_apart_and_a_rewind_counts(sync, tmp_path, name):
    def said(author, text, **more):
        role = "user" if author == "user" else "model"
        return {"author": author, "content": {"role": role, "parts": [{"text": text}]}, **more}

    usage = {"prompt_token_count": 12, "candidates_token_count": 3}
    events = [
        ("ada", "i1", said("user", "Low tide?")),
        ("ada", "i1", said("guide", "At s", partial=True)),
        (
            "ada",
            "i1",
            said("guide", "At six.", usage_metadata=usage, model_version="gemini-2.5-pro"),
        ),
        ("lin", "i2", said("user", "My own chat")),
        ("ada", "i3", said("user", "Taken back")),
        ("ada", "i4", {"author": "user", "actions": {"rewind_before_invocation_id": "i3"}}),
    ]
    with closing(sqlite3.connect(tmp_path / "adk.db")) as file, file:
        columns = "id, app_name, user_id, session_id, invocation_id, timestamp, event_data"
        file.execute(f"CREATE TABLE events ({columns})")
        for number, (user, run, event) in enumerate(events):
            row = (f"e{number}", "tides", user, "s", run, 1772357400.5 + number, json.dumps(event))
            file.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        with (tmp_path / "events.csv").open("w", newline="") as saved:
            csv.writer(saved).writerows(
                [columns.split(", "), *file.execute("SELECT * FROM events")]
            )
    transfer.import_file(sync, tmp_path / name)

    assert {c.channel: c.owner_id for c in sync.channels()} == {"s": "ada", "tides/lin/s": "lin"}
    assert [message.text for message in sync.messages("s")] == ["Low tide?", "At six."]
    assert sync.stats(author_id="ada").input_tokens == 12
