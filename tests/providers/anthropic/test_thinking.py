"""Thinking goes back while all that precedes it is as it was, and only then."""

import pytest

from tests.support import rules
from tests.support.model_server import anthropic_reply, text, thinking, tool_use


async def seals(history, **options):
    messages = (await history.context("c", **options)).for_anthropic()
    return "".join(b["signature"] for m in messages for b in m["content"] if "signature" in b)


async def exchange(history, seal, **options):
    await history.add("c", f"Question {seal}" + " word" * 40, message_id=seal)
    context = await history.context("c", **options)
    reply = anthropic_reply([thinking(seal), text("Answer")])
    await history.add_response("c", reply, context=context)


async def test_thinking_is_replayed_until_its_prefix_changes(history):
    for seal in "abc":
        await exchange(history, seal, system="Be brief.")
    assert await seals(history, system="Be brief.") == "abc"
    assert await seals(history, system="Be long.") == ""
    assert await seals(history, system="Be brief.", tools=[{"name": "look"}]) == ""
    assert await seals(history, system="Be brief.", max_messages=4) == ""
    assert await seals(history, system="Be brief.", max_chars=30) == ""
    await history.edit("c", "c", "Changed")
    assert await seals(history, system="Be brief.") == "ab"


async def test_thinking_never_has_a_gap(history):
    await exchange(history, "a")
    await exchange(history, "b", system="For once.")
    await exchange(history, "c")
    assert await seals(history) == "c"


async def test_thinking_after_a_prompt_that_was_never_stored_is_left_out(history):
    await exchange(history, "a")
    context = await history.context("c")
    await history.add_response("c", anthropic_reply([thinking("b"), text("More")]), context=context)
    assert await seals(history) == "a"


async def test_thinking_without_a_fingerprint_lasts_for_the_open_exchange(history):
    await history.add("c", "Go")
    await history.add_response("c", anthropic_reply([thinking("a"), tool_use("x")]))
    await history.add("c", "lol", author="Bob")
    await history.add_tool_result("c", "x", "word " * 500)
    assert await seals(history) == "a"
    assert await seals(history, max_tokens=300) == "a"  # a cut result comes after the thinking
    await history.add_response("c", anthropic_reply("Done"))
    await history.add("c", "Thanks")
    assert await seals(history) == ""


async def test_a_window_that_moves_in_a_tool_loop_leaves_no_stale_thinking(history):
    signatures, replayed = rules.Signatures(), 0
    for number in range(40):
        if number % 4 == 0:
            await history.add("c", "word " * 30)
        messages = (await history.context("c", max_tokens=1000)).for_anthropic()
        signatures.check(messages)
        replayed += "signature" in str(messages)
        content = [thinking(f"s{number}"), tool_use(f"t{number}")]
        signatures.issue(content, messages)
        await history.add_response("c", anthropic_reply(content))
        await history.add_tool_result("c", f"t{number}", "word " * 30)
    assert replayed >= 20


@pytest.mark.parametrize("api", ["anthropic", "bedrock"])
async def test_thinking_outlasts_cache_markers_and_a_callers_changes(history, api):
    for seal in "abc":
        await history.add("c", f"Question {seal}")
        context = await history.context("c", model="claude-sonnet-4-6")
        getattr(context, f"for_{api}")(cache=True)[0]["content"].clear()
        reply = anthropic_reply([thinking(seal), text("Answer")])
        if api == "bedrock":
            reasoning = {"reasoningText": {"text": "Hm.", "signature": seal}}
            content = [{"reasoningContent": reasoning}, {"text": "Answer"}]
            reply = {"output": {"message": {"role": "assistant", "content": content}}}
            reply |= {"stopReason": "end_turn", "usage": {"inputTokens": 9, "outputTokens": 9}}
        await history.add_response("c", reply, context=context)
    last = getattr(await history.context("c", model="claude-sonnet-4-6"), f"for_{api}")()
    assert str(last).count("'signature'") == 3
