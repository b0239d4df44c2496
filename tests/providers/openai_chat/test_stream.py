"""Chat Completions streams, in which real servers differ most."""

import pytest

from tests.support.model_server import chat_call
from tests.support.streams import (
    assembled,
    blocks_of_stream,
    chunk,
)


@pytest.mark.parametrize(
    "pieces",
    [
        [chat_call("a"), chat_call("b")],
        [{"index": 0} | chat_call("a"), {"index": 0} | chat_call("b")],
        [
            {"index": 0} | chat_call("a", arguments="{"),
            {"index": 1} | chat_call("b", "lo", ""),
            {"index": 0} | chat_call("a", arguments="}"),
            {"index": 1, "id": None, "function": {"name": "ok", "arguments": "{}"}},
        ],
    ],
    ids=["no index", "one index", "interleaved and repeated"],
)
def test_parallel_chat_calls_are_kept_apart(pieces):
    [message] = blocks_of_stream(
        [*(chunk(tool_calls=[piece]) for piece in pieces), chunk("tool_calls")]
    )
    assert message["tool_calls"] == [chat_call("a"), chat_call("b")]


def test_reasoning_in_chat_chunks_is_joined_and_is_not_text():
    detail = {"type": "reasoning.text", "index": 0, "format": "f"}
    sealed = {"type": "reasoning.encrypted", "index": 0, "data": "x"}
    events = [
        chunk(reasoning="Hm", reasoning_details=[detail | {"text": "Hm"}]),
        chunk(reasoning="m.", reasoning_details=[detail | {"text": "m.", "signature": "s"}]),
        chunk("stop", content="Yes", reasoning_details=[sealed, sealed]),
    ]
    [message] = blocks_of_stream(events)
    assert (assembled(events).text, message["reasoning"]) == ("Yes", "Hmm.")
    joined = detail | {"text": "Hmm.", "signature": "s"}
    assert message["reasoning_details"] == [joined, sealed, sealed]


def test_mistrals_lists_of_thoughts_are_joined():
    def thought(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    pieces = [[thought("Hm")], [thought("m.")], "Ye", "s"]
    [message] = blocks_of_stream([*(chunk(content=piece) for piece in pieces), chunk("stop")])
    assert message["content"] == [thought("Hmm."), {"type": "text", "text": "Yes"}]


def test_a_call_whose_pieces_each_have_a_new_id_is_one_call():
    first = chunk(tool_calls=[{"index": 0} | chat_call("a", arguments='{"n"')])
    second = chunk(tool_calls=[{"index": 0, "id": "b", "function": {"arguments": ":1}"}}])
    [message] = blocks_of_stream([first, second, chunk("tool_calls")])
    assert message["tool_calls"] == [chat_call("a", arguments='{"n":1}')]
