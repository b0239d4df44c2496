"""Gemini's Interactions API, through the real client and a stub that applies its rules."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from google import genai
from google.genai import interactions

from store import InvalidInputError, Usage
from store.providers import registry
from store.providers.interface import ToolSpec
from store.providers.thoughts import thoughts
from tests.support import model_server as stub
from tests.support import rules, wire
from tests.support.events import events_of

pytestmark = pytest.mark.filterwarnings("ignore:Inheritance class AiohttpClientSession")

THOUGHT = {"type": "thought", "signature": "U0VBTA==", "summary": [stub.text("I should look.")]}
QUESTION = {"type": "user_input", "content": [stub.text("Weather?")]}
SEARCH = [
    {
        "type": "google_search_call",
        "id": "s1",
        "arguments": {"queries": ["q"]},
        "signature": "Uw==",
    },
    {"type": "google_search_result", "call_id": "s1", "result": [{"search_suggestions": "<a>"}]},
]


@pytest.fixture
def server():
    with stub.ModelServer() as running:
        yield running


@pytest.fixture
def client(server):
    with genai.Client(
        api_key="none", vertexai=False, http_options={"base_url": server.url}
    ) as real:
        yield real


def ask(history, client, **options):
    context = history.context("c", system="Be brief.", model=stub.GEMINI)
    answer = client.interactions.create(
        model=stub.GEMINI,
        input=context.for_interactions(),
        system_instruction=context.system,
        store=False,
        **options,
    )
    if not options.get("stream"):
        return history.add_response("c", answer, context=context)
    with history.add_stream("c", answer, context=context) as reply:
        list(reply)
    return reply.message


def streamed(history, events):
    with history.add_stream("c", iter(events)) as reply:
        list(reply)
    return reply.message


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_sends_every_step_back_as_it_came(sync, server, client, stream):
    steps = [THOUGHT, *SEARCH, stub.call_step("a", city="Oslo"), stub.call_step("b", city="Rome")]
    server.script(stub.interaction(steps), "Sunny.")
    spec = ToolSpec("look", "Looks.", {"type": "object", "properties": {}})
    tools = registry.provider("interactions").define_tools([spec])
    image = interactions.ImageContent(data=wire.encoded(wire.PNG), mime_type="image/png")
    sync.add("c", [interactions.TextContent(text="Weather?"), image])
    while calls := (reply := ask(sync, client, tools=tools, stream=stream)).tool_calls:
        assert thoughts(reply.content) == "I should look."
        for call in calls:
            sync.add_tool_result("c", call.id, call.arguments["city"], is_error=call.id == "b")
    assert (reply.text, reply.stop_reason, reply.usage.model) == ("Sunny.", "end", stub.GEMINI)
    result = {"type": "function_result", "name": "look"}
    assert server.requests[1]["input"] == [
        wire.picture("interactions", "Weather?"),
        *steps,
        result | {"call_id": "a", "result": "Oslo"},
        result | {"call_id": "b", "result": "Rome", "is_error": True},
    ]
    assert server.requests[1]["tools"] == [{"type": "function", **spec._asdict()}]
    assert sync.stats().unpriced_turns == 0


@pytest.mark.slow
def test_a_tool_loop_of_another_provider_goes_on_after_a_placeholder_thought(sync, server, client):
    sync.add("c", "Weather?")
    sync.add_response("c", wire.response("anthropic", "Hm.", [("a", "look", "{}")], seal="s"))
    sync.add_tool_result("c", "a", wire.picture("anthropic")["content"])
    assert ask(sync, client).text == "OK"
    question, placeholder, *rest = server.requests[0]["input"]
    assert placeholder == {"type": "thought", "signature": "skip_thought_signature_validator"}
    assert rest[-1]["result"] == wire.picture("interactions")["content"]
    with pytest.raises(Exception, match="signed thought"):
        client.interactions.create(model=stub.GEMINI, input=[question, *rest])


def test_usage_includes_thoughts_and_hosted_tools_and_costs_what_generate_content_does(sync):
    counts = {"total_input_tokens": 1000, "total_cached_tokens": 600, "total_tokens": 1390}
    counts |= {"total_output_tokens": 50, "total_thought_tokens": 300, "total_tool_use_tokens": 40}
    counts["input_tokens_by_modality"] = [{"modality": "audio", "tokens": 200}]
    response = interactions.Interaction.model_validate(stub.interaction("Hi", **counts))
    same = {"promptTokenCount": 1000, "cachedContentTokenCount": 600, "candidatesTokenCount": 50}
    same |= {"thoughtsTokenCount": 300, "toolUsePromptTokenCount": 40}
    same["promptTokensDetails"] = [{"modality": "AUDIO", "tokenCount": 200}]
    cost = sync.add_response("d", stub.gemini_reply("Hi", **same)).usage.cost_usd
    expected = Usage(1040, 600, None, 350, 300, stub.GEMINI, cost)
    assert cost and sync.add_response("c", response).usage == expected
    assert sync.add_usage("c", response.usage, model=stub.GEMINI) == expected


@pytest.mark.parametrize(
    ("status", "reason"),
    [("incomplete", "length"), ("failed", "interrupted"), ("in_progress", "interrupted")],
)
def test_the_status_is_the_stop_reason(sync, status, reason):
    assert sync.add_response("c", stub.interaction("A") | {"status": status}).stop_reason == reason


def test_a_fetched_interaction_is_stored_without_its_input(sync):
    assert (
        sync.add_response("c", stub.interaction([QUESTION, stub.model_output("No")])).text == "No"
    )


def test_a_list_of_steps_is_a_conversation(sync):
    result = {"type": "function_result", "call_id": "a", "name": "look", "result": {"sky": "blue"}}
    steps = [QUESTION, THOUGHT, *SEARCH, stub.call_step("a"), result, stub.model_output("Blue.")]
    sync.add_messages("c", [{"type": "system_input", "content": [stub.text("Be brief.")]}, *steps])
    context = sync.context("c")
    rules.check_context(context)
    assert (context.system, context.for_interactions()) == ("Be brief.", steps)
    assert context.for_openai()[-2]["content"] == '{"sky":"blue"}'


def test_an_unsigned_thought_is_left_out(sync):
    sync.add("c", "Weather?")
    sync.add_response("c", stub.interaction([THOUGHT | {"signature": ""}, stub.model_output("No")]))
    assert sync.context("c").for_interactions() == [QUESTION, stub.model_output("No")]


def test_a_call_keeps_its_signature_when_a_long_summary_is_cut(sync):
    sync.add("c", "Weather?")
    long = THOUGHT | {"summary": [stub.text("I wonder. " * 2000)]}
    sync.add_response("c", stub.interaction([long, stub.call_step("a")]))
    sync.add_tool_result("c", "a", "Sunny")
    sent = sync.context("c", max_tokens=500).for_interactions()
    assert sent[1:3] == [{"type": "thought", "signature": "U0VBTA=="}, stub.call_step("a")]


def test_an_upload_goes_by_its_uri_until_it_expires(sync):
    uri = "https://generativelanguage.googleapis.com/v1beta/files/a"
    upload = {"type": "document", "uri": uri, "mime_type": "application/pdf"}
    sync.add("c", [upload], at=datetime.now(UTC) - timedelta(days=2))
    sync.add("c", [upload])
    old, new = (step["content"] for step in sync.context("c").for_interactions())
    assert (old, new) == ([stub.text("[An attachment is not shown.]")], [upload])


def test_annotations_sound_and_a_hosted_tools_fields_are_put_together(sync):
    start, *_, end = events_of(stub.interaction([]))
    cited = [{"type": "url_citation", "url": "https://example.org"}]
    sound = {"type": "audio", "mime_type": "audio/wav"}
    deltas = [
        (0, {key: SEARCH[0][key] for key in ("type", "arguments", "signature")}),
        (1, stub.text(" is.")),
        (1, {"type": "text_annotation_delta", "annotations": cited}),
        *((1, sound | {"data": wire.encoded(piece)}) for piece in (b"a", b"bc")),
    ]
    begun = [{"type": "google_search_call", "id": "s1"}, stub.model_output("It")]
    events = [{"event_type": "step.start", "index": n, "step": s} for n, s in enumerate(begun)]
    events += ({"event_type": "step.delta", "index": n, "delta": delta} for n, delta in deltas)
    content = [stub.text("It is.") | {"annotations": cited}, sound | {"data": wire.encoded(b"abc")}]
    whole = [SEARCH[0], {"type": "model_output", "content": content}]
    assert streamed(sync, [start, *events, end]).content == whole


def test_an_event_is_no_whole_response(sync):
    with pytest.raises(InvalidInputError, match="add_stream"):
        sync.add_response("c", events_of(stub.interaction("A"))[-1])


def test_the_command_prints_the_steps(sync, cli):
    sync.add("c", "Weather?")
    arguments = ("context", "c", "--format", "interactions", "--system", "Be brief.")
    assert json.loads(cli(*arguments, "--json").stdout)["messages"] == [QUESTION]
    assert cli(*arguments).stdout.startswith("system:\n  Be brief.\nuser_input:\n  Weather?\n")


@pytest.mark.parametrize(
    "steps",
    [
        [stub.model_output("Hi"), QUESTION],
        [QUESTION, THOUGHT, stub.call_step("a"), QUESTION],
        [QUESTION, {"type": "function_result", "call_id": "a", "result": "A"}],
        [QUESTION, {"type": "thought"}, stub.model_output("Hi"), QUESTION],
        [{"type": "user_input", "content": [{"type": "input_text", "text": "Hi"}]}],
        [{"role": "user", "content": "Hi"}],
    ],
)
def test_the_checker_rejects_broken_requests(steps):
    with pytest.raises(rules.Rejected):
        rules.check("interactions", steps, model=stub.GEMINI)
