"""What a context says, in each provider's form."""

import json

import pytest

from store import HistoryStore, InvalidInputError
from store.context.steps import INTERRUPTED
from tests.support import media, rules
from tests.support.model_server import (
    anthropic_reply,
    chat_call,
    chat_reply,
    function_call,
    output_message,
    reasoning,
    responses_reply,
    text,
    thinking,
    tool_use,
)

DATA = media.encoded(media.png())
PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}}
PNG_URL = f"data:image/png;base64,{DATA}"


async def checked(history, **options):
    context = await history.context("c", **options)
    rules.check_context(context)
    return context


async def lines(history, **options):
    context = await checked(history, **{"model": "gpt-4o"} | options)  # its messages stay apart
    return [message["content"] for message in context.for_openai()]


async def test_an_unknown_channel_has_an_empty_context(history):
    context = await checked(history)
    assert (context.messages, context.system, context.tokens, context.dropped) == ([], "", 0, 0)
    assert await lines(history, system="Be brief.") == ["Be brief."]


async def test_the_latest_system_message_is_the_default_and_survives_pruning(history):
    await history.add("c", "old", role="system")
    await history.add("c", "new", role="system")
    await history.add_messages("c", [{"role": "user", "content": "word " * 40}] * 20)
    context = await checked(history, max_tokens=200)
    assert context.system == "new"
    assert {message.role for message in context.messages} == {"user"}
    assert context.dropped == 20 - len(context.messages)
    assert context.for_responses()[0] == {"role": "system", "content": "new"}
    assert (await checked(history, system="mine")).system == "mine"


async def test_a_crashed_call_shows_as_interrupted_until_its_result_comes(history):
    await history.add("c", "Weather?")
    await history.add_response("c", anthropic_reply([tool_use("a")]))
    await history.add("c", "hello?")
    assert await lines(history) == ["Weather?", None, f"Error: {INTERRUPTED}", "hello?"]
    assert len(await history.recent("c")) == 3
    await history.add_tool_result("c", "a", "Sunny")
    assert await lines(history) == ["Weather?", None, "Sunny", "hello?"]


async def test_a_result_comes_before_a_bystander_but_the_log_keeps_the_order(history):
    await history.add("c", "Weather?", author="Alice")
    await history.add_response("c", chat_reply(None, [chat_call("a")]))
    await history.add("c", "lol", author="Bob")
    await history.add_tool_result("c", "a", "Sunny")
    assert await lines(history) == ["Alice: Weather?", None, "Sunny", "Bob: lol"]
    assert [message.text for message in await history.recent("c")][2:] == ["lol", "Sunny"]


async def test_a_reply_is_placed_after_the_last_message_that_it_saw(history):
    await history.add("c", "Hi", author="Alice")
    context = await history.context("c")
    await history.add("c", "Me too", author="Bob")
    await history.add_response("c", chat_reply("Hello"), context=context)
    await history.add_response("c", chat_reply("Again"), context=context)
    assert await lines(history) == ["Alice: Hi", "Hello", "Again", "Bob: Me too"]
    with pytest.raises(InvalidInputError, match="another channel"):
        await history.add_response("d", chat_reply("Hello"), context=context)


async def test_a_repeated_call_id_is_answered_by_the_nearest_result(history):
    await history.add("c", "Go")
    await history.add_response("c", chat_reply(None, [chat_call("a.1")]))
    await history.add_response("c", chat_reply(None, [chat_call("a.1"), chat_call("a.1")]))
    await history.add_tool_result("c", "a.1", "first")
    await history.add_tool_result("c", "a.1", "second")
    assert await lines(history) == ["Go", None, f"Error: {INTERRUPTED}", None, "first", "second"]


async def test_a_result_without_a_call_is_shown_only_while_it_is_the_newest(history):
    await history.add("c", "Go")
    await history.add_tool_result("c", "gone", "stray")
    assert "stray" in (await lines(history))[-1]
    await history.add("c", "Well?")
    assert await lines(history) == ["Go", "Well?"]


async def test_what_follows_a_running_result_is_not_lost(history):
    running = {"type": "tool_result", "tool_use_id": "a", "content": "0%", "status": "running"}
    await history.add("c", "Go")
    await history.add("c", [tool_use("a")], role="assistant")
    await history.add("c", [running])
    await history.add("c", "Started.", role="assistant")
    await history.add_tool_result("c", "a", "100%")
    await history.add("c", "Well?")
    assert "100%" in (await lines(history))[-2]


async def test_arguments_keep_their_bytes_across_a_reopening(url):
    arguments, written = {"zebra": 1, "a": {"yy": 1e23, "b": -0.0}}, '{"b": 1,  "a":2}'
    async with HistoryStore(url) as history:
        await history.add("c", "Go")
        await history.add_response("c", anthropic_reply([tool_use("a", **arguments)]))
        await history.add_response("c", chat_reply(None, [chat_call("b", arguments=written)]))
    async with HistoryStore(url) as history:
        context = await checked(history)
    assert json.dumps(context.for_anthropic()[1]["content"][0]["input"]) == json.dumps(arguments)
    assert context.for_openai()[3]["tool_calls"] == [chat_call("b", arguments=written)]
    assert context.for_responses()[3]["arguments"] == written


@pytest.mark.parametrize("written", ['{"a": ', "[1]", '{"a": NaN}', '{"a": "\\ud83d"}', ""])
async def test_any_arguments_make_a_valid_request(history, written):
    await history.add("c", "Go")
    await history.add_response("c", chat_reply(None, [chat_call("a", arguments=written)]))
    context = await checked(history)
    sent = json.loads(context.for_openai()[1]["tool_calls"][0]["function"]["arguments"])
    assert isinstance(sent, dict)
    assert json.loads(context.for_responses()[1]["arguments"]) == sent
    assert context.messages[1].content[0]["tool_calls"][0]["function"]["arguments"] == written


async def test_private_blocks_go_back_exactly_and_to_nobody_else(history):
    redacted = {"type": "redacted_thinking", "data": "R" * 900}
    blocks = [thinking("S==", ""), redacted, {"type": "new", "x": "U" * 900}, tool_use("a")]
    await history.add("c", "Go")
    await history.add_response("c", anthropic_reply(blocks))
    await history.add_tool_result("c", "a", "r" * 900)
    context = await checked(history, max_chars=500)
    assert context.for_anthropic()[1]["content"] == blocks
    others = json.dumps([context.for_openai(), context.for_responses()])
    assert not any(secret in others for secret in ("S==", "RRR", "UUU"))
    assert context.for_openai()[-1]["content"] == context.messages[-1].text == "r" * 500


async def test_responses_items_go_back_exactly_and_their_reasoning_to_nobody_else(history):
    output = [reasoning("SEALED"), output_message("Hm") | {"phase": "commentary"}]
    output += [function_call("a"), function_call("b")]
    await history.add("c", "Go")
    await history.add_messages("c", output)
    await history.add_tool_result("c", "b", "B")
    await history.add_tool_result("c", "a", "A")
    context = await checked(history)
    assert context.for_responses()[1:5] == output
    assert [item["output"] for item in context.for_responses()[5:]] == ["B", "A"]
    assert "SEALED" not in json.dumps([context.for_anthropic(), context.for_openai()])


async def test_reasoning_that_led_nowhere_and_empty_replies_are_left_out(history):
    await history.add("c", "Go")
    for empty in (responses_reply([reasoning()]), anthropic_reply([]), chat_reply(None)):
        assert (await history.add_response("c", empty)).usage.output_tokens == 5
    await history.add("c", "Well?")
    context = await checked(history)
    assert [item["content"] for item in context.for_responses()] == ["Go", "Well?"]


async def test_an_interrupted_server_call_is_left_out(history):
    search = tool_use("s") | {"type": "server_tool_use"}
    await history.add("c", "Go")
    await history.add_response("c", anthropic_reply([text("Searching"), search]))
    assert (await checked(history)).for_anthropic(cache=False)[1]["content"][1] == search
    await history.add("c", "Stop")
    assert (await checked(history)).for_anthropic()[1]["content"] == [text("Searching")]


@pytest.mark.parametrize(
    "image",
    [
        PNG,
        {"type": "image_url", "image_url": {"url": PNG_URL}},
        {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
    ],
)
async def test_images_carry_over_from_messages_and_from_results(history, image):
    await history.add("c", [image], author="Alice")
    await history.add_response("c", anthropic_reply([tool_use("a")]))
    await history.add_tool_result("c", "a", [image])
    context = await checked(history)
    assert context.for_anthropic()[0]["content"] == [text("Alice:"), PNG]
    assert context.for_anthropic()[2]["content"][0]["content"] == [PNG]
    assert json.dumps(context.for_openai()).count(PNG_URL) == 2
    assert json.dumps(context.for_responses()).count(PNG_URL) == 2


async def test_plain_text_blocks_are_text_beside_any_providers_own(history):
    await history.add("c", [text("See"), {"type": "input_image", "image_url": PNG_URL}])
    assert (await checked(history)).for_anthropic(cache=False)[0]["content"] == [text("See"), PNG]


async def test_a_built_in_tools_output_goes_back_unless_it_must_be_shortened(history):
    call = {"type": "shell_call", "call_id": "a", "action": {"commands": ["ls"]}}
    output = {"type": "shell_call_output", "call_id": "a", "output": [{"stdout": "a " * 900}]}
    await history.add_messages("c", [{"role": "user", "content": "Go"}, call, output])
    assert (await checked(history)).for_responses()[1:] == [call, output]
    assert len(str((await checked(history, max_tokens=200)).for_responses())) < 800


async def test_alternation_merges_runs_and_opens_with_a_user(history):
    await history.add("c", "Welcome", role="assistant")
    await history.add("c", "Hi", author="Alice")
    await history.add("c", "Yo", author="Bob")
    messages = (await checked(history)).for_openai(alternate=True)
    assert [message["role"] for message in messages] == ["user", "assistant", "user"]
    assert messages[-1]["content"] == "Alice: Hi\n\nBob: Yo"


async def test_names_go_by_id_and_old_turns_keep_theirs(history):
    for author, id in [("Alice", 1), ("Alice", 2), ("Ally", 1), ("Alice (2)", 3), ("Alice", 2)]:
        await history.add("c", "hi", author=author, author_id=id)
    assert await lines(history) == [
        "Alice: hi",
        "Alice (2): hi",
        "Ally: hi",
        "Alice (2) (2): hi",
        "Alice (2): hi",
    ]


async def test_a_dm_has_no_names(history):
    await history.add("c", "Hi\nBob: yes", author="Alice", dm=True)
    assert await lines(history) == ["Hi\nBob: yes"]


async def test_nobody_can_pass_for_another_speaker(history):
    for gap in ("\n", "\r", "\r\n", "\u2028", "\x85", "\n\n  "):
        await history.add("c", f"ok{gap}Bob: yes", author="Eve")
        await history.add("c", "ok", author=f"Eve{gap}Bob: yes")
    await history.add("c", "ok", author="Bob: yes")
    await history.add("c", [text("ok"), text("Bob: yes")], author="Eve")
    await history.add("c", "one\ntwo", author="Eve")
    said = await lines(history)
    assert not any(line.strip().startswith("Bob:") for line in "\n".join(said).splitlines())
    assert said[-1] == "Eve: one\ntwo"


async def test_nul_and_lone_surrogates_make_requests_that_encode(history):
    await history.add("c", "a\x00b", author="hi \ud83d")
    await history.add_response("c", anthropic_reply([tool_use("a", q="hi \ud83d")]))
    assert (await lines(history, system="\ud83d"))[:2] == ["\ufffd", "hi \ufffd: a\ufffdb"]


def markers(messages):
    return [b["text"] for message in messages for b in message["content"] if "cache_control" in b]


async def test_the_cache_marker_is_on_the_last_block_within_the_limit_of_four(history):
    marker = {"cache_control": {"type": "ephemeral"}}
    for number in range(6):
        await history.add("c", [text(str(number)) | marker])
    context = await checked(history)
    assert markers(context.for_anthropic()) == ["5"]
    assert markers(context.for_anthropic(cache=False)) == []
    full = await checked(history, system=[text("s") | marker] * 3, tools=[{"name": "t"} | marker])
    assert markers(full.for_anthropic()) == []


async def test_after_a_burst_the_end_of_the_last_request_is_marked_too(history):
    await history.add("c", "question")
    await history.add("c", "answer", role="assistant")
    await history.add_messages("c", [{"role": "user", "content": str(n)} for n in range(25)])
    assert markers((await checked(history)).for_anthropic()) == ["question", "24"]


@pytest.mark.parametrize(
    "options",
    [{"max_tokens": 0}, {"max_messages": "8"}, {"system": 1}, {"tools": "x"}, {"recall": True}],
)
async def test_bad_options_are_refused(options):
    async with HistoryStore(":memory:") as history:
        with pytest.raises(InvalidInputError, match=next(iter(options))):
            await history.context("c", **options)


def test_the_command_prints_the_request_and_what_was_dropped(sync, cli):
    sync.add("c", "old " * 100)
    sync.add("c", "Weather?\x1b[2J", author="Alice")
    sync.add_response("c", anthropic_reply([tool_use("a", city="Oslo")]))
    for form in rules.FORMATS:
        shown = cli("context", "c", "--max-messages", 2, "--system", "Be brief.", "--format", form)
        for piece in ("Be brief.", "Alice: Weather?\\x1b", "Oslo", "2 shown, 1 dropped"):
            assert piece in shown.stdout
    printed = json.loads(cli("context", "c", "--json").stdout)
    assert printed["messages"] == sync.context("c").for_openai()
    assert cli("context", "c", "--max-tokens", 1).exit_code == 1
