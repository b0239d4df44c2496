"""Assembling streams: the ways in which real servers differ."""

from functools import reduce

import pytest

from store import InvalidInputError
from tests.support.model_server import model_output
from tests.support.streams import (
    REPLIES,
    TEXT,
    assembled,
    bedrock_delta,
    chunk,
)


@pytest.mark.parametrize("format", REPLIES)
def test_a_stream_cut_before_its_stop_reason_keeps_only_its_text(format):
    events = REPLIES[format][0]
    after_the_reason = format in ("anthropic", "openai", "bedrock")
    for end in range(1, len(events) - after_the_reason):
        assembly = assembled(events[:end], format)
        body, turn = assembly.so_far()
        assert not assembly.finished
        assert (body.text, body.blocks, turn.stop_reason) == (assembly.text, None, "interrupted")
    assert body.text == TEXT


def test_only_the_first_choice_is_the_reply():
    second = chunk() | {"choices": [{"index": 1, "delta": {"content": "B"}}]}
    assert assembled([chunk(content="A"), second]).text == "A"


@pytest.mark.parametrize(
    "events",
    [
        [chunk(content="Hi"), chunk("error")],
        [chunk("stop", content="Hi"), {"error": {"message": "overloaded"}}],
        [REPLIES["responses"][0][0], {"type": "response.failed", "response": {"output": []}}],
        [bedrock_delta(0, text="Hi"), {"throttlingException": {}}],
    ],
)
def test_a_stream_that_reports_an_error_is_not_finished(events):
    assert not assembled(events).finished


@pytest.mark.parametrize(
    ("events", "format"),
    [
        ([{"words": "Hi"}], None),
        ([b"data: {}"], None),
        ([REPLIES["openai"][1]], None),
        ([chunk(content="Hi")], "anthropic"),
        ([chunk(content=1)], None),
        ([bedrock_delta(0, toolUse={"input": "{}"})], None),
    ],
)
def test_what_is_no_stream_is_refused(events, format):
    with pytest.raises(InvalidInputError):
        assembled(events, format)


@pytest.mark.parametrize(
    "event",
    [
        {"contentBlockDelta": {"delta": {"text": "Hi"}}},
        {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Hi"}},
    ],
)
def test_text_with_no_index_is_refused_and_not_lost_unnoticed(event):
    with pytest.raises(InvalidInputError, match="lacks a field"):
        assembled([event])


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), [])


def bedrock_call(call):
    start = {"contentBlockStart": {"contentBlockIndex": 1, "start": {"toolUse": call}}}
    return [bedrock_delta(0, text="Hi"), start, {"messageStop": {"stopReason": "tool_use"}}]


def sounds(data):
    start = {"event_type": "step.start", "index": 0, "step": model_output("Hi")}
    delta = {"event_type": "step.delta", "index": 0, "delta": {"type": "audio", "data": data}}
    return [start, delta, delta]


HI = chunk(content="Hi")
OLLAMA_HI = {"message": {"content": "Hi"}, "done": False}


@pytest.mark.parametrize(
    "events",
    [
        [HI, HI | {"extra": nested(3000)}],
        [HI, {"type": nested(3000)}],
        [HI, {"type": "chunk"}],
        [HI, chunk(content=["x"])],
        [OLLAMA_HI, {"message": {"content": 1.5}, "done": False}],
        bedrock_call("x"),
        bedrock_call({"input": {"a": 1}}),
        sounds("x"),
        sounds("\ud83d"),
    ],
)
def test_a_malformed_event_is_refused_and_the_text_before_it_is_kept(sync, events):
    refusal = pytest.raises(InvalidInputError, match="events unchanged")
    with refusal, sync.add_stream("c", iter(events)) as reply:
        list(reply)
    assert [(m.text, m.stop_reason) for m in sync.recent("c")] == [("Hi", "interrupted")]


@pytest.mark.parametrize(
    "event", [HI | {"usage": {1: 2}}, OLLAMA_HI | {1: 2}, HI | {"x_groq": "1"}]
)
def test_an_odd_field_does_not_lose_an_unfinished_reply(event):
    assert assembled([event]).so_far()[0].text == "Hi"
