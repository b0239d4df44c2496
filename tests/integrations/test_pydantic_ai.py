"""`HistoryCapability` beside pydantic-ai's own history, approvals and retries."""

import asyncio
import contextlib
import json
from contextlib import AsyncExitStack

import pytest

from tests.support.agents import SYSTEM, agent, look, lookups, reply
from tests.support.media import encoded, png
from tests.support.stream_server import StreamServer
from tests.support.streams import chunk

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("backend", ["sqlite"])]


@pytest.fixture
def pai():
    """Imported late, so that a run without the slow tests does not pay for it."""
    import pydantic_ai.capabilities

    return pydantic_ai


@pytest.fixture
async def make(history, server):
    async with AsyncExitStack() as stack:

        async def start(api="openai", **options):
            made = agent("pydantic_ai", history, api, server.url, **options)
            return (await stack.enter_async_context(made)).agent

        yield start


async def texts(history):
    return [message.text for message in await history.recent("c", 100)]


@pytest.mark.parametrize("passes_history", [True, False])
async def test_a_pause_for_approval_stores_nothing_twice(
    pai, make, history, server, passes_history
):
    def look(ctx: pai.RunContext, city: str) -> str:
        if city != "Oslo" and not ctx.tool_call_approved:
            raise pai.ApprovalRequired
        return f"Rain in {city}"

    server.script(reply("anthropic", "", *lookups("Oslo", "Rome", "Lima")), "Wet.")
    bot, options = await make("anthropic", tools=[look]), {"deps": "c"}
    options["output_type"] = [str, pai.DeferredToolRequests]
    paused = await bot.run("Weather?", **options)
    rome, lima = (call.tool_call_id for call in paused.output.approvals)
    answers = pai.DeferredToolResults(approvals={rome: True, lima: pai.ToolDenied("No.")})
    given = paused.all_messages() if passes_history else None
    await bot.run(deferred_tool_results=answers, message_history=given, **options)
    assert sorted(await texts(history)) == [
        "",
        "No.",
        "Rain in Oslo",
        "Rain in Rome",
        "Weather?",
        "Wet.",
    ]
    assert all(words in json.dumps(server.requests[-1]) for words in ('"seal', SYSTEM))


async def test_its_own_history_may_still_be_passed_and_stays_erased(pai, make, history, server):
    said = [
        pai.ModelRequest([pai.UserPromptPart("Secret")]),
        pai.ModelResponse([pai.TextPart("Noted.")]),
    ]
    bot = await make()
    for prompt in ("One", "Two"):
        saved = (await bot.run(prompt, message_history=said, deps="c")).all_messages_json()
        said = pai.ModelMessagesTypeAdapter.validate_json(saved)
    assert await texts(history) == ["Secret", "Noted.", "One", "OK", "Two", "OK"]
    await history.forget(channel="c")
    await bot.run("Three", message_history=said, deps="c")
    assert await texts(history) == ["Three", "OK"]
    assert "Secret" not in str(server.requests[-1])


async def test_retries_of_a_tool_and_of_the_output_are_steps_like_any(
    pai, make, history, server, sql
):
    def look(city: str) -> str:
        raise pai.ModelRetry("No such city.")

    bot = await make("anthropic", tools=[look])

    @bot.output_validator
    def check(output: str) -> str:
        if output == "Rude.":
            raise pai.ModelRetry("Be polite.")
        return output

    answers = (reply("anthropic", words) for words in ("Rude.", "Polite."))
    server.script(reply("anthropic", "", *lookups("Oz")), *answers)
    await bot.run("Hi", deps="c")
    await bot.run("Bye", deps="c")
    assert (await texts(history))[2:6] == ["No such city.", "Rude.", "Be polite.", "Polite."]
    assert sql("select status from history_tool_calls") == [("error",)]
    assert json.dumps(server.requests[-1]).count('"seal') == 3


async def test_a_reply_that_a_hook_throws_away_is_paid_for_and_not_kept(pai, make, history, server):
    class Guardrail(pai.capabilities.AbstractCapability):
        async def after_model_request(self, ctx, *, request_context, response):
            if response.text == "Rude.":
                raise pai.exceptions.RetryModelRequest
            return response

        async def before_model_request(self, ctx, request_context):
            note = pai.ModelRequest([pai.UserPromptPart("It is noon.")])
            request_context.messages = [*request_context.messages, note]
            return request_context

    server.script("Rude.", "Polite.")
    await (await make(others=[Guardrail()])).run("Hi", deps="c")
    assert (await texts(history), (await history.stats("c")).turns) == (["Hi", "Polite."], 2)
    assert str(server.requests[-1]).count("It is noon.") == 1


async def test_a_fallback_takes_over_in_the_middle_of_a_run(make, history, server):
    from pydantic_ai.models.fallback import FallbackModel

    first, second = await make("responses"), await make("anthropic")
    server.script(reply("responses", "", *lookups("Oslo")), 500, reply("anthropic", "Wet."))
    await first.run("Weather?", deps="c", model=FallbackModel(first.model, second.model))
    assert ['"seal' in json.dumps(request) for request in server.requests] == [False, True, False]
    assert await texts(history) == ["Weather?", "", "Rain in Oslo", "Wet."]


async def test_a_cancelled_run_keeps_the_results_that_it_had(make, history, server):
    async def look(city: str) -> str:
        while city == "Rome":
            if await history.search("Rain"):
                run.cancel()
            await asyncio.sleep(0.01)
        return f"Rain in {city}"

    server.script(reply("openai", "", *lookups("Oslo", "Rome")))
    bot = await make(tools=[look])
    run = asyncio.create_task(bot.run("Weather?", deps="c"))
    await asyncio.wait([run])
    await bot.run("Well?", deps="c")
    assert (await texts(history)).count("Rain in Oslo") == 1
    assert "interrupted" in str(server.requests[-1])


async def test_a_stream_that_is_left_early_is_stored_once(make, history, server):
    server.script("One two three four")
    async with (await make()).run_stream("Count", deps="c") as result:
        async for _ in result.stream_text(delta=True, debounce_by=None):
            break
    _, answer = await history.recent("c")
    assert answer.text.startswith("One two")


@pytest.mark.parametrize("api", ["anthropic", "openai", "responses"])
async def test_pictures_from_people_and_tools_reach_the_model(pai, make, server, api):
    asked, found = (pai.BinaryContent(png(side, side), media_type="image/png") for side in (8, 9))
    server.script(reply(api, "", *lookups("Oslo")))
    bot = await make(api, tools=[pai.Tool(lambda city: found, name="look")])
    await bot.run(["What is this?", asked], deps="c")
    assert all(encoded(image.data) in str(server.requests[-1]) for image in (asked, found))


async def test_a_search_on_the_server_goes_back_with_its_thinking(pai, make, server):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search"}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    response = reply("anthropic", "Wet.")
    response["content"][1:1] = [search | {"input": {"query": "Oslo"}}, found]
    server.script(response)
    bot = await make("anthropic", others=[pai.capabilities.NativeTool(pai.WebSearchTool())])
    for prompt in ("Weather?", "Sure?"):
        await bot.run(prompt, deps="c")
    sent = server.requests[-1]["messages"][1]["content"]
    assert [block["type"] for block in sent] == [block["type"] for block in response["content"]]


async def test_a_tool_that_a_run_finds_can_be_called(pai, make, history, server):
    search = ("s1", "search_tools", {"queries": ["sky"]})
    server.script(reply("openai", "", search), reply("openai", "", *lookups("Oslo")))
    await (await make(tools=[pai.Tool(look, defer_loading=True)])).run("Weather?", deps="c")
    offered = [[tool["function"]["name"] for tool in each["tools"]] for each in server.requests]
    assert ["look" in names for names in offered] == [False, True, True]
    assert "Rain in Oslo" in await texts(history)


async def test_instructions_are_sent_and_the_cache_is_marked_before_a_note(make, server):
    bot = await make("anthropic", note="Noon.")
    for prompt in ("One", "Two"):
        await bot.run(
            prompt, deps="c", instructions="Rhyme.", model_settings={"anthropic_cache": "1h"}
        )
    [first] = server.requests[-1]["messages"][0]["content"]
    assert first["cache_control"]["ttl"] == "1h"
    assert str(server.requests[-1]).count("Rhyme.") == 1


def test_a_blocking_run_takes_the_blocking_store(pai, sync):
    from store.integrations.pydantic_ai import HistoryCapability

    bot = pai.Agent("test", tools=[look], capabilities=[HistoryCapability(sync, "c")])
    with asyncio.Runner() as runner:
        runner.get_loop()  # which `run_sync` finds, and the runner closes
        bot.run_sync("Hi")
    assert [m.role for m in sync.recent("c")] == ["user", "assistant", "tool", "assistant"]


async def test_a_tools_metadata_may_be_any_object(pai, make, history, server):
    server.script(reply("openai", "", *lookups("Oslo")))
    tool = pai.Tool(lambda city: pai.ToolReturn("Rain", metadata=object()), name="look")
    await (await make(tools=[tool])).run("Weather?", deps="c")
    assert await texts(history) == ["Weather?", "", "Rain", "OK"]


async def test_the_same_history_and_prompt_again_regenerate_the_answer(make, history, server):
    server.script("A", "First.", "Second.")
    bot = await make()
    earlier = (await bot.run("One", deps="c")).all_messages()
    for _ in range(2):
        await bot.run("Two", message_history=earlier, deps="c")
    assert await texts(history) == ["One", "A", "Two", "Second."]


async def test_attachments_keep_their_settings(pai, make, server):
    low = {"vendor_metadata": {"detail": "low"}}
    tall = pai.BinaryContent(png(9, 9000), media_type="image/png", **low)
    await (await make()).run([tall, pai.ImageUrl("https://a.test/a.png", **low)], deps="c")
    images = server.requests[-1]["messages"][-1]["content"]
    assert [image["image_url"]["detail"] for image in images] == ["low", "low"]


async def test_an_office_document_reaches_a_model_that_takes_it(pai, make, server):
    sheet = pai.BinaryContent(b"PK", media_type="application/vnd.ms-excel")
    await (await make("responses")).run([sheet], deps="c")
    assert server.requests[-1]["input"][-1]["content"][0]["type"] == "input_file"


async def test_an_upload_is_a_note_for_another_provider(pai, make, server):
    await (await make()).run([pai.UploadedFile("file-1", "openai")], deps="c")
    for api in ("responses", "anthropic"):
        await (await make(api)).run("And now?", deps="c")
    assert ["file-1" in str(request) for request in server.requests] == [True, True, False]


async def test_replies_that_are_passed_to_another_channel_are_paid_for_once(make, history):
    bot = await make()
    earlier = (await bot.run("One", deps="first")).all_messages()
    await bot.run("Two", deps="c", message_history=earlier)
    assert await texts(history) == ["One", "OK", "Two", "OK"]
    assert (await history.stats()).turns == 2


async def test_a_link_to_what_the_model_cannot_hear_is_a_note(pai, make, server):
    await (await make("anthropic")).run([pai.AudioUrl(f"{server.url}/song.mp3")], deps="c")
    assert "is not shown" in str(server.requests[-1])


async def test_a_blank_piece_of_a_prompt_is_left_out(make, server):
    await (await make("anthropic")).run([" ", "Hi"], deps="c")
    assert server.requests[-1]["messages"][0]["content"] == [{"type": "text", "text": "Hi"}]


async def test_feedback_on_a_rejected_answer_does_not_take_over_the_question(
    pai, make, history, server, sql
):
    await history.add("c", "I am allergic to peanuts.", author_id=8)
    for _ in range(30):
        await history.add("c", "Fine. " * 20, role="assistant")
    bot = await make("anthropic", author_id=7, recall=True, max_tokens=900)

    @bot.output_validator
    def check(output: str) -> str:
        if output == "Rude.":
            raise pai.ModelRetry("Be polite.")
        return output

    server.script("Rude.", reply("anthropic", "", *lookups("Oslo")), "Polite.")
    await bot.run("Are peanuts safe?", deps="c")
    question, *rest = await history.recent("c", 6)
    assert [m.question_seq for m in rest if m.role != "user"] == [question.seq] * 4
    assert sql("select author_id, question_seq from history_usage") == [("7", question.seq)] * 3
    assert ["allergic" in str(request) for request in server.requests] == [True] * 3
    await history.forget(author_id=7)
    assert not {"Rude.", "Be polite.", "Polite."} & {*await texts(history)}


async def test_a_stream_that_is_left_early_is_estimated(history):
    with StreamServer() as model:
        model.play("openai", [chunk(content=" word") | {"model": "gpt-4o"}] * 5, "wait")
        url = model.url.removesuffix("/v1")
        async with (
            agent("pydantic_ai", history, "openai", url) as bot,
            bot.agent.run_stream("A story?", deps="c") as result,
            contextlib.aclosing(result.stream_text(debounce_by=None)) as texts_so_far,
        ):
            await anext(texts_so_far)
    [stopped] = await history.recent("c", 1)
    assert (stopped.text, stopped.usage.estimated) == (" word", True)
    assert stopped.usage.cost_usd > 0
    assert (await history.stats("c")).turns == 1
