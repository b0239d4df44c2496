import tracemalloc

import pytest

from store import InvalidInputError

VERBS = {
    "add": lambda history, blocks: history.add("c", blocks),
    "add_messages": lambda history, blocks: history.add_messages(
        "c", [{"role": "user", "content": blocks}]
    ),
    "add_response": lambda history, blocks: history.add_response(
        "c", {"role": "assistant", "content": blocks, "stop_reason": "end_turn"}
    ),
    "add_tool_result": lambda history, blocks: history.add_tool_result("c", "t", blocks),
    "metadata": lambda history, blocks: history.add("c", "Hello.", metadata={"all": blocks}),
}


@pytest.mark.parametrize("verb", VERBS)
def test_a_hundred_large_blocks_are_refused_before_they_fill_the_memory(sync, verb):
    blocks = [{"type": "text", "text": "x" * 19_000_000}] * 100
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInputError, match="limit of 20 MB"):
            VERBS[verb](sync, blocks)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (peak < 100_000_000, sync.stats().messages) == (True, 0)


@pytest.mark.slow
def test_the_limit_is_for_each_message_and_not_for_a_list_of_them(sync):
    picture = {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + "A" * 18_000_000},
    }
    assert len(sync.add_messages("c", [{"role": "user", "content": [picture]}] * 3)) == 3
