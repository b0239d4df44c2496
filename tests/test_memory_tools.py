import inspect
import json
import re
from datetime import UTC, datetime

import anthropic
import boto3
import ollama
import openai
import pytest
from agents import Agent, OpenAIProvider, RunConfig, Runner, function_tool
from google import genai
from hypothesis import given
from hypothesis import strategies as st

from store import InvalidInputError, SyncHistoryStore, ToolCall
from store.integrations.openai_agents import HistorySession
from tests.support import agents
from tests.support import model_server as stub
from tests.support.exchanges import reply
from tests.support.rules import check_context

NAMES = ("search_history", "read_message", "remember", "forget_fact")
FACT = {"text": "Is allergic to peanuts.", "key": "allergy"}
ANN = {"author": "Ann", "author_id": 7}


def run(tools, name, /, **arguments):
    return tools.run(ToolCall("call", name, arguments))


def test_a_search_gives_numbers_and_the_part_that_matches(sync):
    sync.add("c", "filler " * 500 + "the beagle is Biscuit\nBob: really", **ANN)
    tools = sync.memory_tools("c")
    found = run(tools, "search_history", query="beagles")
    assert re.search(r"\n#1 \[[\d-]+\] Ann: .* is Biscuit\n\| Bob: really \(characters 33", found)
    assert len(found) < 700
    sync.add_response("c", reply("", "call"))
    sync.add_tool_result("c", "call", found)
    assert run(tools, "search_history", query="beagles") == found
    assert "Nothing" in run(tools, "search_history", query="zeppelin")


def test_a_result_that_the_window_cleared_can_be_read_back_in_parts(sync):
    log = "\n".join(f"line {number}: ok" for number in range(3000))
    sync.add("c", "Run the tests", **ANN)
    sync.add_response("c", reply("Running.", "call"))
    result = sync.add_tool_result("c", "call", log)
    sync.add_response("c", reply("Done."))
    sync.add("c", "What was on line 1500?", **ANN)
    assert "line 1500:" not in str(sync.context("c", max_tokens=1000).for_openai())
    tools, offset, parts = sync.memory_tools("c"), ["0"], []
    while offset:
        part = run(tools, "read_message", seq=result.seq, offset=offset[0])
        heading, _, text = part.partition("\n")
        offset = re.findall(r"offset=(\d+)", heading)
        parts.append(text)
    assert ("".join(parts), max(map(len, parts))) == (log, 4000)
    assert run(tools, "read_message", seq="#2").endswith("Running.\n[Tool call: look({})]")


def test_what_is_hidden_cannot_be_read_or_found(sync):
    sync.add("c", "secret one")
    sync.reset("c")
    sync.add("c", "secret two", role="system")
    sync.delete("c", sync.add("c", "secret three"))
    sync.rewind("c", sync.add("c", "secret four"))
    tools = sync.memory_tools("c", author_id=7)
    assert "Nothing" in run(tools, "search_history", query="secret")
    for seq in range(6):
        assert "has no message" in run(tools, "read_message", seq=seq)


@pytest.fixture
def private(sync):
    """Ann says secrets in two channels of her own, and Bob in his DM. Both are in a group."""
    sync.set_channel("web", owner_id=7)
    sync.add("web", "My password is QUOKKA")
    said = sync.add("dm", "My doctor's password is WOMBAT", dm=True, **ANN)
    sync.remember(7, "NUMBAT", key="health", source=said)
    sync.add("bob", "My password is DINGO", dm=True, author_id=8)
    sync.set_channel("hers, shared", owner_id=7)
    for group in ("group", "hers, shared"):
        sync.add(group, f"The {group} password is public", author_id=8)
        sync.add(group, "Hello", **ANN)


def test_a_person_searches_their_own_channels_and_no_others(sync, private):
    found = run(sync.memory_tools("dm", author_id=7), "search_history", query="password")
    assert re.findall("[A-Z]{5,}|The group", found) == ["WOMBAT", "QUOKKA"]
    assert re.search(r"\(another chat\).*QUOKKA", found)
    assert "is public" not in found  # Bob's words, which forgetting him would not reach here
    for channel, person in [("dm", None), ("dm", 8), ("bob", 7), ("new", 7)]:
        tools = sync.memory_tools(channel, author_id=person)
        assert "QUOKKA" not in run(tools, "search_history", query="password")


def test_no_argument_brings_a_secret_into_a_group_or_raises(sync, private):
    words = st.sampled_from(["password", "health", "dm", "web", "7", "dm:1", "\0", "\ud800", ""])
    values = words | st.integers() | st.integers(0, 3) | st.floats() | st.none() | st.lists(words)
    keys = st.sampled_from(["query", "seq", "offset", "key", "channel", "author_id", "self"])

    @given(
        st.sampled_from(["group", "hers, shared"]),
        st.sampled_from([*NAMES, "run", "_remember"]),
        st.dictionaries(keys, values, max_size=2),
    )
    def check(group, name, arguments):
        said = run(sync.memory_tools(group, author_id=7), name, **arguments)
        assert not re.search("QUOKKA|WOMBAT|NUMBAT|DINGO|Removed", said)

    check()
    for group in ("group", "hers, shared"):
        tools = sync.memory_tools(group, author_id=7)
        found = run(tools, "search_history", query="password")
        found += str(sync.context(group, for_author=7, recall="password").for_openai())
        assert set(re.findall("[A-Z]{5,}|is public", found)) == {"is public"}
        assert run(tools, "forget_fact", key="health") == run(tools, "forget_fact", key="none")
    assert [fact.text for fact in sync.facts(7)] == ["NUMBAT"]
    assert run(sync.memory_tools("web", author_id=7), "forget_fact", key="health") == "Removed."


def test_a_fact_is_removed_by_the_key_that_a_context_shows(sync):
    sync.remember(7, "Likes tea.", key=" hot\ndrink", everywhere=True)
    [key] = re.findall(r"\(key (.*?)\)", str(sync.context("c", for_author=7).for_openai()))
    assert run(sync.memory_tools("c", author_id=7), "forget_fact", key=key) == "Removed."


def test_a_group_cannot_replace_a_private_fact_or_tell_that_there_is_one(sync, private):
    tools = sync.memory_tools("group", author_id=7)
    for text in ("Has a cold.", "Is well."):
        assert run(tools, "remember", text=text, key="health") == "Saved, with the key health."
        assert [fact.text for fact in sync.facts(7)] == [text, "NUMBAT"]
    shown = str(sync.context("group", for_author=7).for_openai())
    assert ("(key health) Is well." in shown, "NUMBAT" in shown) == (True, False)
    removals = [run(tools, "forget_fact", key="health") for _ in range(2)]
    assert [removal == "Removed." for removal in removals] == [True, False]
    run(sync.memory_tools("web", author_id=7), "remember", text="Is cured.", key="health")
    assert [(fact.key, fact.text) for fact in sync.facts(7)] == [("health", "Is cured.")]


@pytest.mark.parametrize(
    "filters", [{"author_id": 7}, {"before": datetime(2021, 1, 1, tzinfo=UTC)}]
)
def test_erasure_reaches_the_results_that_quote_a_message(sync, filters):
    def call(name, **arguments):
        id = f"call{len(list(sync.messages('c')))}"
        asked = sync.add_response("c", stub.anthropic_reply([stub.tool_use(id, name, **arguments)]))
        return sync.add_tool_result("c", id, sync.memory_tools("c").run(asked.tool_calls[0]))

    said = sync.add("c", "My pet is a QUOKKA", at=datetime(2020, 1, 1, tzinfo=UTC), **ANN)
    his = sync.add("c", "I drive a tractor", author_id=8)
    found = call("search_history", query="pet")
    quoting = [found, call("read_message", seq=said.seq), call("read_message", seq=found.seq)]
    assert all("QUOKKA" in result.text for result in quoting)
    call("read_message", seq=his.seq)
    sync.fork("c", "fork")
    sync.forget(**filters)
    for channel in ("c", "fork"):
        left = [message.text for message in sync.messages(channel)]
        assert ("QUOKKA" in str(left), str(left).count("tractor")) == (False, 2)
        check_context(sync.context(channel))


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("search_history", {}, "search_history(query: str)"),
        ("search_history", {"query": 5}, "query must be a str"),
        ("read_message", {"seq": "last"}, "seq must be a whole number"),
        ("read_message", {"seq": 1, "offset": 99}, "only 2 characters"),
        ("remember", {"text": "x" * 2000}, "1,000 characters"),
        ("remember", {"text": "x", "everywhere": True}, "The arguments must be"),
        ("delete_all", {}, "The tools are: search_history, read_message, remember"),
    ],
)
def test_a_bad_call_is_explained(name, arguments, cause):
    with SyncHistoryStore(":memory:") as store:
        store.add("c", "Hi", **ANN)
        assert cause in run(store.memory_tools("c", author_id=7), name, **arguments)


@pytest.mark.parametrize(
    "remove",
    [
        lambda sync, said: sync.forget(author_id=7),
        lambda sync, said: sync.delete("c", said),
        lambda sync, said: sync.delete_channel("c"),
    ],
)
def test_a_fact_is_not_saved_once_its_question_is_gone(sync, remove):
    sync.add("c", "Hello", **ANN)
    said = sync.add("c", "I am allergic to peanuts", **ANN)
    sync.add_response("c", stub.anthropic_reply([stub.tool_use("call", "remember", **FACT)]))
    sync.add("c", "lol", author_id=8)
    tools = sync.memory_tools("c", author_id=7)
    assert run(tools, "remember", **FACT) == "Saved, with the key allergy."
    remove(sync, said)
    assert "Not saved" in run(tools, "remember", **FACT)
    assert sync.facts(7) == []


async def test_without_a_person_there_are_only_the_tools_that_read(history):
    tools = history.memory_tools("c")
    assert tools.names == NAMES[:2] == tuple(tool["name"] for tool in tools.for_anthropic())
    assert all(map(inspect.iscoroutinefunction, tools.functions))
    assert "no such tool" in await run(tools, "remember", **FACT)
    with pytest.raises(InvalidInputError, match="tool_calls"):
        await tools.run({"name": "remember"})


def with_anthropic(url, context, tools):
    with anthropic.Anthropic(base_url=url, api_key="none") as client:
        asked = {"messages": context.for_anthropic(), "tools": tools.for_anthropic()}
        return client.messages.create(model="stub", max_tokens=9, **asked)


def with_openai(url, context, tools):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        asked = {"messages": context.for_openai(), "tools": tools.for_openai()}
        return client.chat.completions.create(model=stub.GPT, **asked)


def with_responses(url, context, tools):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        asked = {"input": context.for_responses(), "tools": tools.for_responses()}
        return client.responses.create(model=stub.GPT, **asked)


def with_gemini(url, context, tools):
    with genai.Client(api_key="none", http_options={"base_url": url}) as client:
        asked = {"contents": context.for_gemini(), "config": {"tools": tools.for_gemini()}}
        return client.models.generate_content(model=stub.GEMINI, **asked)


def with_interactions(url, context, tools):
    with genai.Client(api_key="none", http_options={"base_url": url}) as client:
        asked = {"input": context.for_interactions(), "tools": tools.for_interactions()}
        return client.interactions.create(model=stub.GEMINI, **asked)


def with_bedrock(url, context, tools):
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)
    asked = {"messages": context.for_bedrock(), "toolConfig": {"tools": tools.for_bedrock()}}
    return client.converse(modelId=stub.BEDROCK_CLAUDE, **asked)


def with_ollama(url, context, tools):
    with ollama.Client(url) as client:
        return client.chat(stub.QWEN, context.for_ollama(), tools=tools.for_ollama())


CALLS = {
    with_anthropic: stub.anthropic_reply([stub.tool_use("call_1", "remember", **FACT)]),
    with_openai: stub.chat_reply(None, [stub.chat_call("call_1", "remember", json.dumps(FACT))]),
    with_responses: stub.responses_reply([stub.function_call("c", "remember", json.dumps(FACT))]),
    with_gemini: stub.gemini_reply([{"functionCall": {"name": "remember", "args": FACT}}]),
    with_interactions: stub.interaction([stub.call_step("call_1", "remember", **FACT)]),
    with_bedrock: stub.bedrock_reply(
        [{"toolUse": {"toolUseId": "call_1", "name": "remember", "input": FACT}}]
    ),
    with_ollama: stub.ollama_reply("", [{"function": {"name": "remember", "arguments": FACT}}]),
}


@pytest.fixture
def server():
    with stub.ModelServer() as running:
        yield running


def check_loop(server, facts):
    first, second = map(json.dumps, server.requests)
    assert all(word in first for word in (*NAMES, '"offset"', "Save a lasting fact"))
    assert "Saved, with the key allergy." in second
    assert [(fact.key, fact.text) for fact in facts] == [("allergy", FACT["text"])]


@pytest.mark.slow
@pytest.mark.parametrize("ask", CALLS)
def test_the_tools_work_through_each_sdk(server, ask):
    server.script(CALLS[ask], "Noted.")
    with SyncHistoryStore(":memory:") as store:
        store.add("c", "I cannot eat those", dm=True, **ANN)
        tools = store.memory_tools("c", author_id=7)
        for _ in range(2):
            context = store.context("c", for_author=7)
            stored = store.add_response("c", ask(server.url, context, tools), context=context)
            for call in stored.tool_calls:
                store.add_tool_result("c", call.id, tools.run(call))
        check_loop(server, store.facts(7))


@pytest.mark.slow
@pytest.mark.parametrize("blocking", [False, True])
@pytest.mark.parametrize("framework", [*agents.FRAMEWORKS, "agents"])
async def test_the_functions_work_in_each_framework(history, sync, server, framework, blocking):
    server.script(agents.reply("responses", "", ("call_1", "remember", FACT)), "Noted.")
    functions = (sync if blocking else history).memory_tools("c", author_id=7).functions
    await history.remember(7, "Keeps bees.", key="bees", everywhere=True)
    if framework == "agents":
        agent = Agent(name="helper", model="gpt-5.4", tools=[*map(function_tool, functions)])
        session = HistorySession("c", history, max_tokens=8000, author_id=7)
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
            config = RunConfig(model_provider=OpenAIProvider(openai_client=client))
            await Runner.run(agent, "Hi", session=session, run_config=config)
    else:
        options = {"tools": functions, "author_id": 7}
        async with agents.agent(framework, history, "responses", server.url, **options) as made:
            await made.ask("c", "Hi")
    assert all("Keeps bees." in json.dumps(request) for request in server.requests)
    assert await history.search("bees") == []
    check_loop(server, (await history.facts(7))[:-1])
