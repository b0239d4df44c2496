"""Streams of the Messages API."""

from tests.support.streams import (
    anthropic_block,
    anthropic_events,
    assembled,
    blocks_of_stream,
)


def test_anthropic_arguments_that_the_limit_cut_off_are_an_empty_object():
    call = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
    cut = anthropic_block(0, call, {"type": "input_json_delta", "partial_json": '{"a": "on'})
    assert blocks_of_stream(anthropic_events(cut, stop_reason="max_tokens")) == [call]


def test_a_block_that_anthropic_withdraws_is_left_out():
    call = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
    withdrawn = anthropic_block(0, call, {"type": "input_json_delta", "partial_json": "{}"})
    withdrawn[-1]["incomplete"] = True
    fallback = {"type": "fallback", "to": {"model": "other"}}
    body, turn = assembled(anthropic_events(withdrawn, anthropic_block(0, fallback))).whole()
    assert (body.blocks, turn.usage.model) == ([fallback], "other")
