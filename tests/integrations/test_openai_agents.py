import pytest
from agents import (
    Agent,
    OpenAIProvider,
    RunConfig,
    Runner,
    SessionSettings,
    SQLiteSession,
    function_tool,
)
from agents.items import ModelResponse
from agents.memory import Session
from agents.testing import ScriptedModel, assistant_message, function_call
from agents.usage import Usage
from openai import AsyncOpenAI

from store import HistoryStore, InvalidInputError
from store.integrations.openai_agents import HistorySession
from tests.support import model_server as stub
from tests.support.rules import check_responses


@function_tool
def weather(city: str) -> str:
    return f"Rain in {city}"


async def run(session, prompt, *steps):
    model = ScriptedModel(steps)
    agent = Agent(name="helper", model=model, tools=[weather])
    result = await Runner.run(
        agent, prompt, session=session, run_config=RunConfig(tracing_disabled=True)
    )
    return result, [call.input for call in model.calls]


def lookup(id):
    return [function_call("weather", '{"city":  "Oslo"}', call_id=id)], [assistant_message("Wet.")]


async def test_a_runner_makes_the_same_requests_as_with_the_sdks_own_session(url, tmp_path):
    async def story(first, restart):
        _, seen = await run(first, "Weather in Oslo?", *lookup("c1"))
        seen += (await run(first, "Again?", *lookup("c2")))[1]
        seen += [await first.pop_item(), await first.pop_item(), await first.get_items(3)]
        second = await restart()
        seen += (await run(second, "Thanks", [assistant_message("Bye.")]))[1]
        seen.append(await second.get_items())
        await second.clear_session()
        return [*seen, await second.get_items(), await second.pop_item()]

    theirs = [SQLiteSession("s", tmp_path / "theirs.db") for _ in range(2)]
    async with HistoryStore(url) as before, HistoryStore(url) as after:

        async def restart_ours():
            await before.close()
            return HistorySession("s", after)

        async def restart_theirs():
            return theirs[1]

        ours = await story(HistorySession("s", before), restart_ours)
    assert ours == await story(theirs[0], restart_theirs)
    for session in theirs:
        session.close()


async def test_every_kind_of_item_comes_back_unchanged(history):
    items = [
        {"role": "developer", "content": "Be brief."},
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": ""},
        {"role": "user", "content": [{"type": "input_text", "text": "hi"}]},
        {"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "AA=="}}]},
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "E=="},
        {"role": "assistant", "content": "hm", "phase": "commentary"},
        {"type": "mcp_list_tools", "id": "m", "server_label": "s", "tools": []},
        {"type": "function_call_output", "call_id": "from elsewhere", "output": ""},
    ]
    session = HistorySession(1, history)
    assert isinstance(session, Session)
    await session.add_items(items)
    await session.add_items([])
    assert await session.get_items() == items
    assert await session.get_items(0) == await session.get_items(-1) == []
    limited = HistorySession(1, history, session_settings=SessionSettings(limit=2))
    assert await limited.get_items() == items[-2:]
    assert [await session.pop_item() for _ in items] == items[::-1]


async def test_its_messages_are_searched_counted_and_erased_like_any_others(history, sql):
    session = HistorySession("s", history, author_id=42)
    await run(session, "Weather in Oslo?", *lookup("c1"))
    assert sql("select name, status from history_tool_calls") == [("weather", "ok")]
    assert {m.role for m in await history.search("oslo")} == {"user", "tool"}
    await history.forget(author_id=42)
    assert "Weather in" not in str(await session.get_items())


async def test_an_output_whose_call_was_deleted_is_not_sent(history):
    session = HistorySession("s", history)
    await run(session, "Weather?", *lookup("c1"))
    await history.delete("s", (await history.recent("s"))[1])
    _, [request] = await run(session, "So?", [assistant_message("Ok.")])
    check_responses(request)


async def test_what_another_provider_said_is_translated(history):
    await history.add("s", "Weather?", author="Alice")
    call = {"type": "tool_use", "id": "t", "name": "weather", "input": {}}
    await history.add("s", [call], role="assistant")
    await history.add_tool_result("s", "t", "rain")
    items = await HistorySession("s", history).get_items()
    assert items[0] == {"role": "user", "content": "Alice: Weather?"}
    assert [item["type"] for item in items[1:]] == ["function_call", "function_call_output"]


async def test_a_window_drops_old_exchanges_whole(history):
    session = HistorySession("s", history, max_tokens=200)
    for n in range(6):
        _, requests = await run(session, f"Question {n}. " + "word " * 30, *lookup(f"c{n}"))
        check_responses(requests[0])
    assert "Question 0" not in str(requests[0])
    assert "Question 4" in str(requests[0])
    assert await session.get_items(2) == await HistorySession("s", history).get_items(2)


async def test_a_runs_usage_is_recorded_in_one_line(history):
    session = HistorySession("s", history)
    steps = [
        ModelResponse(output, Usage(requests=1, input_tokens=100, output_tokens=5), None)
        for output in lookup("c1")
    ]
    result, _ = await run(session, "Weather?", *steps)
    await session.add_usage(result, model="gpt-4o")
    stats = await history.stats("s")
    assert (stats.turns, stats.input_tokens, stats.output_tokens) == (2, 200, 10)
    assert stats.cost_usd == pytest.approx((200 * 2.5 + 10 * 10) / 1e6)


@pytest.mark.parametrize("max_tokens", [None, 2000])
async def test_additional_tools_come_back_whole(history, max_tokens):
    tool = {"type": "function", "name": "late", "parameters": {"type": "object"}}
    given = [
        {"type": "additional_tools", "role": "developer", "tools": [tool]},
        {"role": "user", "content": "Hi"},
    ]
    session = HistorySession("s", history, max_tokens=max_tokens)
    await run(session, given, [assistant_message("Hello.")])
    _, [request] = await run(session, "So?", [assistant_message("Ok.")])
    assert request[:2] == given


@pytest.fixture
async def config(server):
    async with AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none") as client:

        def make(model=None, responses=True):
            provider = OpenAIProvider(openai_client=client, use_responses=responses)
            return RunConfig(model=model, model_provider=provider, tracing_disabled=True)

        yield make


@pytest.mark.parametrize("backend", ["sqlite"])
@pytest.mark.parametrize(
    ("agents", "configs", "responses"),
    [
        (None, None, True),
        ("gpt-4o", None, True),
        ("gpt-4o", "gpt-4.1", True),
        (None, "gpt-4.1", False),
    ],
)
async def test_calls_are_priced_as_the_model_that_ran(
    history, server, config, agents, configs, responses
):
    session, chosen = HistorySession("s", history), config(configs, responses)
    result = await Runner.run(Agent("a", model=agents), "Hi", session=session, run_config=chosen)
    await session.add_usage(result, run_config=chosen if configs and responses else None)
    [reply] = await history.recent("s", 1)
    assert (reply.usage.model, reply.stop_reason) == (server.requests[0]["model"], "end")
    assert reply.usage.cost_usd and reply.response_id


async def test_each_call_is_counted_once_with_its_own_agent_and_stop_reason(
    history, server, config, sql
):
    second = Agent("second", model="gpt-4.1", tools=[weather])
    cut = stub.output_message("It is") | {"status": "incomplete"}
    handoff = stub.function_call("c1", "transfer_to_second")
    server.script(stub.responses_reply([handoff]), stub.responses_reply([cut]))
    session = HistorySession("s", history, author_id=42)
    first = Agent("first", model="gpt-4o", handoffs=[second])
    result = await Runner.run(first, "Weather?", session=session, run_config=config())
    for _ in range(2):
        await session.add_usage(result)
    assert sql("select model, stop_reason, author_id from history_usage order by model desc") == [
        ("gpt-4o", "tool_call", "42"),
        ("gpt-4.1", "length", "42"),
    ]


@pytest.mark.parametrize("backend", ["sqlite"])
async def test_a_stored_prompts_model_is_not_guessed_and_a_config_may_be_a_dict(history):
    session = HistorySession("s", history)
    used = Usage(requests=1, input_tokens=100, output_tokens=5)
    for given in (None, {"model": "gpt-4o"}):
        model = ScriptedModel([ModelResponse([assistant_message("Hello.")], used, None)])
        agent, config = Agent("a", prompt={"id": "pmpt_1"}), RunConfig(model, tracing_disabled=True)
        result = await Runner.run(agent, "Hi", session=session, run_config=config)
        await session.add_usage(result, run_config=given)
    unknown, named = (m.usage for m in await history.recent("s") if m.usage)
    assert (unknown.model, unknown.cost_usd, named.model) == (None, None, "gpt-4o")


@pytest.mark.parametrize("backend", ["sqlite"])
async def test_a_run_that_searches_the_web_costs_what_its_response_does(history, server, config):
    response = stub.responses_reply([stub.web_search("search"), stub.output_message("Wet.")])
    server.script(response)
    session, agent = HistorySession("s", history), Agent("a", model=stub.GPT)
    result = await Runner.run(agent, "Weather?", session=session, run_config=config())
    [used] = await session.add_usage(result)
    assert used.cost_usd == (await history.add_response("bare", response)).usage.cost_usd > 0.01


async def test_an_encrypted_session_around_ours_is_refused_with_the_reason(history):
    from agents.extensions.memory import EncryptedSession

    session = EncryptedSession("s", HistorySession("s", history), encryption_key="k" * 40)
    with pytest.raises(InvalidInputError, match=r"inside an EncryptedSession.*must read each item"):
        await run(session, "Hi", [assistant_message("Hello.")])
    assert await history.channels() == []


@pytest.mark.parametrize("erase", ["forget", "forget in a group", "delete_channel"])
async def test_what_is_erased_while_a_tool_runs_stays_erased(history, sql, erase):
    @function_tool(name_override="weather")
    async def erasing(city: str) -> str:
        await (history.forget(author_id=7) if "forget" in erase else history.delete_channel("s"))
        return f"Rain in {city}"

    others = ["Hello all."] if "group" in erase else []
    for text in others:
        await history.add("s", text, author_id=8)
    session, model = HistorySession("s", history, author_id=7), ScriptedModel(lookup("c1"))
    result = await Runner.run(Agent("a", model=model, tools=[erasing]), "Oslo?", session=session)
    await session.add_usage(result)
    assert [text for (text,) in sql("select text from history_messages")] == others
    assert len(await history.channels()) == len(others)
    assert sql("select author_id from history_turns") == [(None if "forget" in erase else "7",)] * 2


async def test_the_users_items_carry_the_author_and_the_rest_answer_them(history):
    await run(HistorySession("s", history, author_id=7), "Weather?", *lookup("c1"))
    assert [(m.author_id, m.question_seq) for m in await history.recent("s")] == [
        ("7", None),
        *[(None, 1)] * 3,
    ]


@pytest.mark.parametrize("limit", [None, 20])
async def test_a_result_beyond_the_budget_leaves_its_exchange_in_the_session(history, limit):
    session = HistorySession("c", history, max_tokens=8000)
    call = {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "a", "output": "word " * 9000}
    await session.add_items([{"role": "user", "content": "Find a flight."}, call, output])
    assert (await session.get_items(2))[-1] == output
    answer = {"role": "assistant", "content": "SK123."}
    await session.add_items([answer, {"role": "user", "content": "Book that one."}])
    items = await session.get_items(limit)
    assert [item.get("content") for item in items[:2]] == ["Find a flight.", None]
    assert items[2]["output"].startswith("[Cleared: seq 3,")
    assert len(items) == 5
