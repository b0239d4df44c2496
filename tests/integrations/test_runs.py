"""What holds for both frameworks, each on its real clients against the stub."""

import asyncio
import json
import threading
from itertools import pairwise

import pytest

from store import HistoryStore, InvalidInputError
from tests.support import llama, programs
from tests.support.agents import FRAMEWORKS, MODELS, SYSTEM, Forecast, agent, lookups, reply
from tests.support.model_server import (
    chat_call,
    chat_reply,
    check_request,
    messages_in,
    tool_use,
    web_search,
)

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("framework", FRAMEWORKS)]
each_api = pytest.mark.parametrize("api", MODELS)
one_database = pytest.mark.parametrize("backend", ["sqlite"])


async def log(history, channel="c"):
    return [(m.role, m.text) for m in await history.recent(channel, 100)]


def seals(request):
    return json.dumps(request).count('"seal')


@each_api
@pytest.mark.parametrize("mode", ["async", "streamed"])
async def test_a_conversation_is_stored_once_and_each_request_extends_the_last(
    framework, api, mode, history, server, sql
):
    script = [reply(api, "", *lookups("Oslo", "Rome")), reply(api, "Wet."), reply(api, "Yes.")]
    server.script(*script)
    for prompt, answer in (("Weather?", "Wet."), ("Sure?", "Yes.")):
        async with agent(framework, history, api, server.url, author_id=7) as bot:
            assert await bot.ask("c", prompt, mode) == answer
    assert sorted((await log(history))[2:4]) == [("tool", "Rain in Oslo"), ("tool", "Rain in Rome")]
    stored = await history.recent("c", 100)
    assert [m.role[0] for m in stored] == list("uattaua")
    assert [m.stop_reason for m in stored if m.usage] == ["tool_call", "end", "end"]
    assert sql("select distinct status from history_tool_calls") == [("ok",)]
    assert sql("select author_id, count(*) from history_usage group by 1") == [("7", 3)]
    for before, after in pairwise(server.requests):
        assert messages_in(after)[: len(messages_in(before))] == messages_in(before)
        assert all(after.get(key) == before.get(key) for key in ("system", "tools"))
    assert json.dumps(server.requests[-1]).count(SYSTEM) == 1
    assert [*map(seals, server.requests)] == ([0, 0, 0] if api == "openai" else [0, 1, 2])


CACHED = {"cache_read_input_tokens": 9000, "cache_creation_input_tokens": 3000}
LIFETIMES = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000}
IN_CHAT = {"prompt_tokens": 9100, "completion_tokens": 500, "total_tokens": 9600}
IN_RESPONSES = {"input_tokens": 9100, "output_tokens": 500, "total_tokens": 9600}
REASONING = {"reasoning_tokens": 400}
USAGES = {
    "anthropic": CACHED | {"output_tokens": 500, "output_tokens_details": {"thinking_tokens": 400}},
    "openai": IN_CHAT
    | {"prompt_tokens_details": {"cached_tokens": 9000}, "completion_tokens_details": REASONING},
    "responses": IN_RESPONSES
    | {"input_tokens_details": {"cached_tokens": 9000}, "output_tokens_details": REASONING},
}


@one_database
@each_api
@pytest.mark.parametrize("mode", ["async", "streamed"])
async def test_tokens_and_cost_equal_those_of_the_bare_response(
    framework, api, mode, history, server
):
    responses = [reply(api, "Hi", **USAGES[api]), reply(api, "Hi")]
    if api == "anthropic":
        responses[1]["usage"] |= CACHED | {"cache_creation": LIFETIMES}
    else:
        responses[1]["service_tier"] = "priority"
    if api == "responses":
        responses[0]["output"][1:1] = [web_search("search"), web_search("open_page")]
    server.script(*responses)
    async with agent(framework, history, api, server.url) as bot:
        for response in responses:
            await bot.ask("c", "Hello", mode)
            bare = await history.add_response("bare", response)
            [stored] = await history.recent("c", 1)
            assert bare.usage.cost_usd
            assert stored.usage == bare.usage


@one_database
@each_api
@pytest.mark.parametrize("mode", ["async", "streamed"])
async def test_structured_output_leaves_no_call_open(framework, api, mode, history, server, sql):
    server.script(
        reply(api, "", ("bad", "Forecast", {"sky": 1}))
        if mode == "async"
        else reply(api, "", *lookups("Oslo")),
        reply(api, "", ("good", "Forecast", {"sky": "wet"})),
        reply(api, "", ("again", "Forecast", {"sky": "dry"})),
    )
    async with agent(framework, history, api, server.url, output=Forecast) as bot:
        assert await bot.ask("c", "Today?", mode) == Forecast(sky="wet")
        assert await bot.ask("c", "Tomorrow?", mode) == Forecast(sky="dry")
    statuses = [status for (status,) in sql("select status from history_tool_calls order by seq")]
    assert statuses[0] != "unanswered"
    assert statuses[1:] == ["ok", "ok"]
    assert [m.role[0] for m in await history.recent("c", 100)] == list("uatatuat")


@one_database
@each_api
async def test_a_conversation_goes_on_in_the_other_framework_and_in_the_bare_sdk(
    framework, api, history, server
):
    [other] = set(FRAMEWORKS) - {framework}
    for name, city in ((framework, "Oslo"), (other, "Rome"), (framework, "Lima")):
        server.script(reply(api, "Looking.", *lookups(city)), reply(api, f"{city} is wet."))
        async with agent(name, history, api, server.url) as bot:
            assert await bot.ask("c", f"{city}?") == f"{city} is wet."
    assert all(f"Rain in {city}" in str(server.requests[-1]) for city in ("Oslo", "Rome", "Lima"))
    assert api != "responses" or [*map(seals, server.requests)] == [0, 1, 2, 3, 4, 5]
    await history.add("c", "Thanks")
    for format, model in MODELS.items():
        context = await history.context("c", model=model)
        sent = getattr(context, f"for_{format}")()
        check_request(format, {"messages": sent}, model)
        assert "Rain in Rome" in str(sent)
        assert format != "anthropic" or not seals(sent)  # no framework's prefix holds here


@one_database
@pytest.mark.parametrize(
    ("first", "then"),
    [("anthropic", "responses"), ("responses", "openai"), ("openai", "anthropic")],
)
async def test_an_agent_may_change_its_provider(framework, first, then, history, server):
    for api in (first, then):
        server.script(reply(api, "Looking.", *lookups("Oslo")), reply(api, "Wet."))
        async with agent(framework, history, api, server.url) as bot:
            await bot.ask("c", "Weather?")
    assert "Rain in Oslo" in str(server.requests[2])
    assert not seals(server.requests[2])


KILLED = '''
    import asyncio, os, signal, sys
    from store import HistoryStore
    from tests.support.agents import agent

    framework, url, api, server = sys.argv[1:]
    history = HistoryStore(url)

    async def look(city: str) -> str:
        """Look at the sky."""
        while city == "Rome":
            if await history.search("Rain"):
                os.kill(os.getpid(), signal.SIGKILL)
            await asyncio.sleep(0.01)
        return f"Rain in {city}"

    async def main():
        async with agent(framework, history, api, server, tools=[look]) as bot:
            await bot.ask("c", "Weather?")

    asyncio.run(main())
'''


async def test_a_run_that_is_killed_in_a_tool_carries_on(framework, backend, history, url, server):
    api = "anthropic" if backend == "sqlite" else "responses"
    server.script(reply(api, "", *lookups("Oslo", "Rome")), reply(api, "Oslo is wet."))
    killed = await asyncio.to_thread(programs.run, KILLED, framework, url, api, server.url)
    assert killed.returncode == -9, killed.stderr
    async with agent(framework, history, api, server.url) as bot:
        assert await bot.ask("c", None) == "Oslo is wet."
        assert await bot.ask("c", None) == "Oslo is wet."  # there is nothing left to do
    _, resumed = map(json.dumps, server.requests)
    assert all(words in resumed for words in ("Rain in Oslo", "interrupted", '"seal', SYSTEM))
    assert [role for role, _ in await log(history)] == ["user", "assistant", "tool", "assistant"]


@one_database
async def test_a_call_whose_arguments_were_cut_off_spoils_no_request(framework, history, server):
    server.script(chat_reply(None, [chat_call("c1", arguments='{"city": "Os')]))
    async with agent(framework, history, "openai", server.url) as bot:
        for prompt in ("Weather?", "Well?"):
            await bot.ask("c", prompt)
    assert json.dumps(server.requests[-1]).count('"c1"') == 2  # the call, and a result for it
    assert (await log(history))[-1] == ("assistant", "OK")


async def test_a_question_that_is_asked_again_after_a_failure_is_stored_once(
    framework, history, server
):
    server.script(500, "Hello!", "Again!")
    async with agent(framework, history, "openai", server.url) as bot:
        with pytest.raises(Exception, match="scripted failure"):
            await bot.ask("c", "Hi")
        await bot.ask("c", "Hi")
        await bot.ask("c", "Hi")
    assert [text for _, text in await log(history)] == ["Hi", "Hello!", "Hi", "Again!"]


@one_database
async def test_call_ids_may_repeat(framework, history, server):
    for city in ("Oslo", "Rome"):
        server.script(reply("openai", "", ("call_0", "look", {"city": city})))
    async with agent(framework, history, "openai", server.url) as bot:
        await bot.ask("c", "Weather?")
    results = [text for role, text in await log(history) if role == "tool"]
    assert results == ["Rain in Oslo", "Rain in Rome"]


@one_database
async def test_the_window_moves_with_a_summary_and_recall_and_thinking_stays_valid(
    framework, history, server
):
    await history.add("c", "My cat is called Pixel.")
    options = {"max_tokens": 900, "recall": True}
    async with agent(framework, history, "anthropic", server.url, **options) as bot:
        for number in range(8):
            server.script(reply("anthropic", "", *lookups("Oslo")), reply("anthropic", "Wet."))
            await bot.ask("c", f"Question {number}. " + "word " * 80)
        await history.summarize("c", lambda *_, **__: "They spoke of rain.", max_tokens=900)
        await bot.ask("c", "What is my cat called?")
    last = json.dumps(server.requests[-1])
    assert "Question 3" not in last
    assert "They spoke of rain." in last
    assert "Pixel" in last


@one_database
async def test_a_stored_system_prompt_serves_an_agent_that_has_none(framework, history, server):
    await history.add("c", "Speak Norwegian.", role="system")
    await history.add("c", [tool_use("t")], role="assistant")
    async with agent(framework, history, "anthropic", server.url, instructions=None) as bot:
        await bot.ask("c", "Hi")
    assert "Speak Norwegian." in str(server.requests[0]["system"])


@one_database
async def test_two_hundred_conversations_at_once_stay_apart(framework, history, server):
    def answer(request):
        asked = [m["content"] for m in request["messages"] if m["role"] == "user"]
        if request["messages"][-1]["role"] == "tool":
            return " ".join([*asked, request["messages"][-1]["content"]])
        return reply("openai", "", ("call_0", "look", {"city": asked[0]}))

    server.script(*[answer] * 400)
    async with agent(framework, history, "openai", server.url) as bot:
        await asyncio.gather(*(bot.ask(f"c{n}", f"q{n}") for n in range(200)))
    for n in range(200):
        texts = [text for _, text in await log(history, f"c{n}")]
        assert texts == [f"q{n}", "", f"Rain in q{n}", f"q{n} Rain in q{n}"]


def test_an_unknown_option_is_refused_at_once(framework):
    with pytest.raises(InvalidInputError, match="max_token is not an option"):
        FRAMEWORKS[framework](HistoryStore(), "openai", "http://127.0.0.1", max_token=5)


@one_database
@each_api
@pytest.mark.parametrize("blank", ["", "\n"])
async def test_blank_text_from_a_tool_or_beside_a_call_spoils_no_request(
    framework, api, blank, history, server
):
    def look(city: str) -> str:
        """Look at the sky."""
        return blank

    server.script(reply(api, blank, *lookups("Oslo")))
    async with agent(framework, history, api, server.url, tools=[look]) as bot:
        assert await bot.ask("c", "Weather?") == "OK"
    assert seals(server.requests[-1]) == (api != "openai")


@pytest.mark.parametrize("erase", ["forget", "delete_channel"])
async def test_what_is_erased_while_a_tool_runs_stays_erased(
    framework, erase, history, server, sql
):
    async def look(city: str) -> str:
        """Look at the sky."""
        if city == "Oslo":
            await (
                history.forget(author_id=7) if erase == "forget" else history.delete_channel("c")
            )
        return f"Rain in {city}"

    server.script(*(reply("anthropic", "", *lookups(city)) for city in ("Oslo", "Rome")), "Wet.")
    async with agent(framework, history, "anthropic", server.url, tools=[look], author_id=7) as bot:
        assert await bot.ask("c", "Weather?") == "Wet."
    assert sql("select text from history_messages") == []
    assert await history.channels() == []
    payer = None if erase == "forget" else "7"
    assert sql("select author_id from history_turns") == [(payer,)] * 3


@one_database
async def test_a_person_who_is_forgotten_while_a_tool_runs_leaves_a_group_as_it_was(
    framework, history, server
):
    async def look(city: str) -> str:
        """Look at the sky."""
        await history.forget(author_id=7)
        return f"Rain in {city}"

    await history.add("c", "Hello all.", author_id=8)
    server.script(reply("openai", "", *lookups("Oslo")), "Wet.")
    async with agent(framework, history, "openai", server.url, tools=[look], author_id=7) as bot:
        await bot.ask("c", "Weather?")
    assert await log(history) == [("user", "Hello all.")]


@one_database
async def test_an_agent_inside_a_tool_stays_out_of_the_outer_agents_channel(
    framework, history, server
):
    async with agent(framework, history, "openai", server.url) as inner:

        async def look(city: str) -> str:
            """Look at the sky."""
            return await inner.ask("c", f"Look at {city}.")

        server.script(reply("openai", "", *lookups("Oslo")), "Rain.", "Wet.")
        async with agent(framework, history, "openai", server.url, tools=[look]) as outer:
            await outer.ask("c", "Weather?")
    assert [text for _, text in await log(history)] == ["Weather?", "", "Rain.", "Wet."]
    assert [m["content"] for m in server.requests[1]["messages"]] == [SYSTEM, "Look at Oslo."]
    assert (await history.stats("c")).turns == 3


@one_database
async def test_a_call_that_is_cancelled_is_estimated_and_counted(framework, history, server, sql):
    arrived, go_on = threading.Event(), threading.Event()
    server.script(lambda _: arrived.set() or (go_on.wait(60) and "Too late."))
    async with agent(framework, history, "openai", server.url, author_id=7) as bot:
        run = asyncio.create_task(bot.ask("c", "Weather?"))
        await asyncio.to_thread(arrived.wait, 60)
        run.cancel()
        await asyncio.wait([run])
        go_on.set()
    assert (await history.stats("c")).turns == 1
    [(author_id, estimated, cost)] = sql("select author_id, estimated, cost_usd from history_usage")
    assert (author_id, bool(estimated), cost > 0) == ("7", True, True)
    assert await log(history) == [("user", "Weather?")]


@one_database
async def test_a_real_llama_server_takes_a_group_chat_with_a_note(
    framework, history, llama_model, sql, monkeypatch
):
    monkeypatch.setitem(MODELS, "openai", "local")
    await history.add("c", "Hi", author="Bob")
    with llama.LlamaServer(llama_model, "Mistral-Small-3.2-24B-Instruct-2506") as mistral:
        async with agent(framework, history, "openai", mistral.url, tools=(), note="Noon") as bot:
            for mode in "async", "streamed":
                assert await bot.ask("c", "A story?", mode) == llama.STORY
    assert sql("select provider, output_tokens from history_usage") == [("llama.cpp", 11)] * 2


@one_database
@each_api
async def test_a_long_run_keeps_its_task_and_calls_and_clears_old_results(
    framework, api, history, server
):
    def look(city: str) -> str:
        """Look at the sky."""
        return f"Rain in {city}" + " drop" * 700

    cities = [f"Town{number}" for number in range(6)]
    calls = [reply(api, f"Trying {city}.", *lookups(city)) for city in cities]
    server.script(*calls, reply(api, "Wet."))
    async with agent(framework, history, api, server.url, tools=[look], max_tokens=2000) as bot:
        assert await bot.ask("c", "Find a dry town.") == "Wet."
    last = json.dumps(server.requests[-1])
    assert all(words in last for words in ["Find a dry town.", *(f"Trying {c}" for c in cities)])
    assert "[Cleared: seq 3," in last
    assert look("Town5") in last
    assert last.count(" drop") < 2000
