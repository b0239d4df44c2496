"""What a window keeps when pins, the last exchange and the newest message vie for its room."""

import pytest

from tests.support import rules
from tests.support.counting import counted, said
from tests.support.exchanges import chat, reply


def long_text(size):
    """Each "cat " is one token, with tiktoken's vocabulary and by the estimate without it."""
    return "Start " + "cat " * size + "end"


async def sent(history, max_tokens=8000, **options):
    context = await history.context("c", max_tokens=max_tokens, **options)
    rules.check_context(context)
    assert counted(context) <= max_tokens
    return said(context)


async def run_calls(history, count, size):
    ids = [f"t{count}_{number}" for number in range(count)]
    await history.add_response("c", reply("Looking.", *ids))
    return [await history.add_tool_result("c", id, f"{id} {long_text(size)}") for id in ids]


@pytest.mark.parametrize("earlier", [15, 42])
@pytest.mark.parametrize("sizes", [(5, 3500), (5, 5000), (5000, 5), (2500, 3000)])
async def test_the_last_exchange_is_whole_at_the_cost_of_older_ones(history, earlier, sizes):
    question, answer = map(long_text, sizes)
    await history.add_messages("c", chat(earlier, 150))
    await history.add("c", question)
    await history.add("c", answer, role="assistant")
    await history.add("c", "Translate that.")
    assert (await sent(history))[-3:] == [question, answer, "Translate that."]
    assert (await sent(history, max_messages=1))[1:] == ["Translate that."]


async def test_a_pinned_result_is_not_cut_for_the_results_beside_it(history):
    await history.add("c", "Read these.")
    pinned = (await run_calls(history, 6, 1200))[2]
    await history.pin("c", pinned)
    await history.add_messages("c", chat(100))
    texts = await sent(history)
    assert pinned.text in texts
    assert sum(text.startswith("[Cleared") for text in texts) == 5


async def test_all_short_pins_are_shown_if_half_of_the_room_holds_them(history):
    pins = [f"Rule {number}" for number in range(25)]
    for pin in pins:
        await history.pin("c", await history.add("c", pin))
    await history.add_messages("c", chat(20))
    assert (await sent(history, 500))[1:26] == pins


async def test_a_pin_that_no_cut_can_fit_does_not_prevent_a_request(history):
    await history.add("c", "Read these.")
    await history.pin("c", (await run_calls(history, 20, 50))[0])
    await history.add("c", "That is all.", role="assistant")
    await history.add("c", "Thanks.")
    assert (await sent(history, 500))[-1] == "Thanks."
