"""`HistoryMiddleware` beside LangChain's checkpointer and its other middleware."""

import json
from types import SimpleNamespace

import pytest

from store import InvalidInputError
from tests.support import model_server as stub
from tests.support.agents import LangChain, agent, look, lookups, reply
from tests.support.media import encoded, pdf, png

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("backend", ["sqlite"])]
CONFIG = {"configurable": {"thread_id": "c"}}


@pytest.fixture
def lc():
    """Imported late, so that a run without the slow tests does not pay for it."""
    from langchain import messages
    from langchain.agents import middleware
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command

    return SimpleNamespace(
        **vars(middleware) | vars(messages), saver=InMemorySaver(), Command=Command
    )


@pytest.fixture
def make(sync, server):
    """A blocking agent, on the blocking store."""
    return lambda api="openai", **options: LangChain(sync, api, server.url, **options).agent


def texts(history):
    return [message.text for message in history.recent("c", 100)]


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_a_pause_for_approval_stores_nothing_twice(lc, make, sync, server, decision):
    server.script(reply("anthropic", "", *lookups("Oslo")), "Done.", "Bye.")
    bot = make(
        "anthropic", checkpointer=lc.saver, others=[lc.HumanInTheLoopMiddleware({"look": True})]
    )
    assert "__interrupt__" in bot.invoke({"messages": "Weather?"}, CONFIG)
    bot.invoke(lc.Command(resume={"decisions": [{"type": decision}]}), CONFIG)
    list(bot.stream({"messages": "Thanks"}, CONFIG, stream_mode="messages"))
    assert [m.role[0] for m in sync.recent("c")] == list("uataua")
    assert ("Rain in Oslo" in texts(sync)) == (decision == "approve")
    assert '"seal' in json.dumps(server.requests[-1])
    assert sync.stats("c").turns == 3


def test_a_checkpoint_resumes_a_failed_tool_and_keeps_the_other_result(lc, make, sync, server):
    failures = ["Rome"]

    def look(city: str) -> str:
        """Look at the sky."""
        if city in failures:
            raise OSError(failures.pop())
        return f"Rain in {city}"

    server.script(reply("openai", "", *lookups("Oslo", "Rome")), "Wet.")
    bot = make(tools=[look], checkpointer=lc.saver)
    with pytest.raises(OSError, match="Rome"):
        bot.invoke({"messages": "Weather?"}, CONFIG)
    bot.invoke(None, CONFIG)
    assert sorted(texts(sync)) == ["", "Rain in Oslo", "Rain in Rome", "Weather?", "Wet."]


def test_an_old_thread_is_adopted_once_and_stays_erased(lc, make, sync, server):
    bot = make(checkpointer=lc.saver)
    bot.update_state(CONFIG, {"messages": [lc.HumanMessage("Secret"), lc.AIMessage("Noted.")]})
    for prompt in ("One", "Two"):
        bot.invoke({"messages": prompt}, CONFIG)
    assert texts(sync) == ["Secret", "Noted.", "One", "OK", "Two", "OK"]
    sync.forget(channel="c")
    bot.invoke({"messages": "Three"}, CONFIG)
    assert texts(sync) == ["Three", "OK"]
    assert "Secret" not in str(server.requests[-1])


def test_an_app_may_go_on_sending_its_own_transcript(make, sync, server):
    bot, transcript = make(instructions=None), [{"role": "system", "content": "Be kind."}]
    server.script(reply("openai", "", *lookups("Oslo")))
    for _ in range(3):
        transcript.append({"role": "user", "content": "Hi"})
        answer = bot.invoke({"messages": transcript}, CONFIG)["messages"][-1].text
        transcript.append({"role": "assistant", "content": answer})
    assert texts(sync) == ["Hi", "", "Rain in Oslo", "OK", "Hi", "OK", "Hi", "OK"]
    assert server.requests[-1]["messages"][0] == transcript[0]


def test_a_call_that_is_retried_or_asked_again_leaves_one_reply(lc, make, sync, server):
    @lc.wrap_model_call
    def guardrail(request, handler):
        response = handler(request)
        return handler(request) if response.result[0].text == "Rude." else response

    server.script(500, "Rude.", "Polite.")
    retry = lc.ModelRetryMiddleware(initial_delay=0, retry_on=(Exception,))
    make(others=[guardrail, retry]).invoke({"messages": "Hi"}, CONFIG)
    assert texts(sync) == ["Hi", "Polite."]
    assert server.requests[0] == server.requests[2]
    assert sync.stats("c").turns == 2


def test_what_other_middleware_redacts_is_neither_sent_nor_kept(lc, make, sync, server):
    def look(city: str) -> str:
        """Look at the sky."""
        return "Ask tool@example.com"

    server.script(reply("openai", "", *lookups("Oslo")), "Write to model@example.com")
    pii = lc.PIIMiddleware("email", apply_to_tool_results=True, apply_to_output=True)
    make(tools=[look], others=[pii]).invoke({"messages": "I am ada@example.com"}, CONFIG)
    assert "".join(texts(sync)).count("REDACTED") == 3
    assert "@" not in str(server.requests) + str(sync.recent("c"))


def test_a_message_for_one_request_is_sent_and_not_stored(lc, make, sync, server):
    @lc.wrap_model_call
    def remind(request, handler):
        return handler(
            request.override(messages=[*request.messages, lc.HumanMessage("It is noon.")])
        )

    server.script(reply("anthropic", "", *lookups("Oslo")), reply("anthropic", "Wet."))
    make("anthropic", others=[remind]).invoke({"messages": "Hi"}, CONFIG)
    assert [str(request).count("It is noon.") for request in server.requests] == [1, 1]
    assert texts(sync) == ["Hi", "", "Rain in Oslo", "Wet."]


def test_what_other_middleware_clears_from_a_request_is_stored_whole(lc, make, sync, server):
    server.script(reply("openai", "", *lookups("Oslo")))
    clear = lc.ContextEditingMiddleware(edits=[lc.ClearToolUsesEdit(trigger=1, keep=0)])

    @lc.wrap_model_call
    def retrieve(request, handler):
        return handler(request.override(messages=[lc.HumanMessage("Docs."), *request.messages[1:]]))

    make(others=[clear, retrieve]).invoke({"messages": "Hi"}, CONFIG)
    assert texts(sync) == ["Hi", "", "Rain in Oslo", "OK"]


def test_a_question_with_a_picture_is_stored_once_after_a_failure(make, sync, server):
    image = {"type": "image", "base64": encoded(png(64, 64)), "mime_type": "image/png"}
    bot, given = make(), {"messages": [{"role": "user", "content": [image]}]}
    server.script(500)
    with pytest.raises(Exception, match="scripted failure"):
        bot.invoke(given, CONFIG)
    bot.invoke(given, CONFIG)
    assert [m.role for m in sync.recent("c")] == ["user", "assistant"]


def test_the_cache_is_marked_before_a_note(make, server):
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

    bot = make("anthropic", others=[AnthropicPromptCachingMiddleware(ttl="1h")], note="Noon.")
    for prompt in ("One", "Two"):
        bot.invoke({"messages": prompt}, CONFIG)
    [first] = server.requests[-1]["messages"][0]["content"]
    assert first["cache_control"]["ttl"] == "1h"


@pytest.mark.parametrize("api", ["anthropic", "openai", "responses"])
def test_pictures_from_people_and_tools_reach_the_model(make, server, api):
    asked, found = (
        {"type": "image", "base64": encoded(png(side, side)), "mime_type": "image/png"}
        for side in (8, 9)
    )

    def look(city: str) -> list:
        """Look at the sky."""
        return [found]

    server.script(reply(api, "", *lookups("Oslo")))
    make(api, tools=[look]).invoke({"messages": [{"role": "user", "content": [asked]}]}, CONFIG)
    assert all(image["base64"] in str(server.requests[-1]) for image in (asked, found))


@pytest.mark.parametrize("api", ["anthropic", "responses"])
def test_thinking_is_replayed_from_standard_blocks(sync, server, api):
    bot = LangChain(sync, api, server.url)
    bot.chat.output_version = "v1"
    server.script(reply(api, "Looking.", *lookups("Oslo")), reply(api, "Wet."))
    for prompt in ("Weather?", "Sure?"):
        bot.agent.invoke({"messages": prompt}, CONFIG)
    assert json.dumps(server.requests[-1]).count('"seal') == 2


def test_output_that_fails_to_parse_is_still_paid_for(sync, server):
    from langchain.agents import create_agent
    from langchain.agents.structured_output import ProviderStrategy, StructuredOutputError

    from store.integrations.langchain import HistoryMiddleware
    from tests.support.agents import Forecast

    server.script("No JSON", '{"sky": "wet"}')
    model, output = LangChain.model("anthropic", server.url), ProviderStrategy(Forecast)
    bot = create_agent(model, response_format=output, middleware=[HistoryMiddleware(sync, "c")])
    with pytest.raises(StructuredOutputError):
        bot.invoke({"messages": "Sky?"})
    assert bot.invoke({"messages": "Sky?"})["structured_response"] == Forecast(sky="wet")
    assert (texts(sync), sync.stats("c").turns) == (["Sky?", '{"sky": "wet"}'], 2)


async def test_the_channel_and_the_author_may_come_from_the_runs_context(history, server):
    chosen = {
        "channel": lambda run: run.context["chat"],
        "author_id": lambda run: run.context["me"],
    }
    server.script(reply("openai", "", *lookups("Oslo")))
    async with agent("langchain", history, "openai", server.url, **chosen) as bot:
        await bot.agent.ainvoke({"messages": "Hi"}, context={"chat": 5, "me": 42})
    assert [m.author_id for m in await history.recent(5)] == ["42", None, None, None]


def test_a_run_with_no_channel_is_told_how_to_name_one(make):
    with pytest.raises(InvalidInputError, match="thread_id"):
        make().invoke({"messages": "Hi"})


def test_replies_that_share_an_id_are_all_kept(make, sync, server):
    server.script(*(reply("responses", words) | {"id": "resp_1"} for words in "ABC"))
    bot = make("responses")
    for prompt in "xyz":
        bot.invoke({"messages": prompt}, CONFIG)
    assert (texts(sync), sync.stats("c").turns) == (list("xAyBzC"), 3)


def test_a_reply_from_langchains_cache_is_stored_and_costs_nothing(sync, server):
    from langchain_core.caches import InMemoryCache

    bot = LangChain(sync, "openai", server.url)
    bot.chat.cache = InMemoryCache()
    costs = []
    for _ in range(2):
        sync.reset("c")
        bot.agent.invoke({"messages": "Hi"}, CONFIG)
        costs.append(sync.recent("c")[1].usage.cost_usd)
    assert (len(server.requests), costs[0] > 0, costs[1]) == (1, True, 0)


def test_a_browser_may_join_and_trim_the_replies_of_a_long_run(make, sync, server):
    server.script(reply("openai", "Looking.", *lookups(*map(str, range(50)))), "Wet.\n")
    bot = make()
    bot.invoke({"messages": "Sky?"}, CONFIG)
    shown = [("user", "Sky?"), ("assistant", "Looking.\n\nWet."), ("user", "Thanks")]
    bot.invoke({"messages": shown}, CONFIG)
    said = [m.text for m in sync.recent("c", 100) if m.role != "tool"]
    assert said == ["Sky?", "Looking.", "Wet.\n", "Thanks", "OK"]


def test_a_transcript_without_its_last_answer_regenerates_that(make, sync, server):
    server.script("A", reply("openai", "", *lookups("Oslo")), "First.", "Second.")
    bot = make()
    bot.invoke({"messages": "One"}, CONFIG)
    for _ in range(2):
        bot.invoke({"messages": [("user", "One"), ("assistant", "A"), ("user", "Two")]}, CONFIG)
    assert texts(sync) == ["One", "A", "Two", "Second."]
    assert server.requests[-1] == server.requests[1]


@pytest.mark.parametrize("has_checkpointer", [True, False])
def test_several_messages_are_stored_once_after_several_failures(
    lc, make, sync, server, has_checkpointer
):
    server.script(500, 500)
    bot = make(checkpointer=lc.saver if has_checkpointer else None)
    given = {"messages": [("user", "A document"), ("user", "Sum it up")]}
    for _ in range(2):
        with pytest.raises(Exception, match="scripted failure"):
            bot.invoke(given, CONFIG)
    bot.invoke(given, CONFIG)
    assert texts(sync) == ["A document", "Sum it up", "OK"]


def test_a_rewound_question_may_be_asked_again_under_its_id(lc, make, sync, server):
    server.script("A", 500, "B")
    bot = make(others=[lc.ModelRetryMiddleware(initial_delay=0, retry_on=(Exception,))])
    bot.invoke({"messages": [lc.HumanMessage("Old", id="m1")]}, CONFIG)
    sync.rewind("c", "m1")
    bot.invoke({"messages": [lc.HumanMessage("New", id="m1")]}, CONFIG)
    assert texts(sync) == ["New", "B"]


def test_langchains_own_summary_is_not_stored_as_somebodys_words(lc, make, sync):
    from langchain_core.language_models import FakeListChatModel

    limits = {"trigger": ("messages", 3), "keep": ("messages", 1)}
    summarize = lc.SummarizationMiddleware(FakeListChatModel(responses=["In short"]), **limits)
    bot = make(checkpointer=lc.saver, others=[summarize])
    for prompt in ("One", "Two"):
        state = bot.invoke({"messages": prompt}, CONFIG)
    assert "In short" in state["messages"][0].text
    assert texts(sync) == ["One", "OK", "Two", "OK"]


def test_an_id_that_is_used_again_loses_no_question(lc, make, sync, server):
    bot, more = make(), lc.HumanMessage("More")
    numbered = [lc.HumanMessage(words, id="1") for words in ("One", "Two", "Three")]
    for question in (more, *numbered, more):
        bot.invoke({"messages": [question]}, CONFIG)
        assert server.requests[-1]["messages"][-1]["content"] == question.text
    assert texts(sync) == ["More", "OK", "One", "OK", "Two", "OK", "Three", "OK", "More", "OK"]


def test_a_browser_may_reword_its_last_question(lc, make, sync):
    bot = make()
    earlier = bot.invoke({"messages": "One"}, CONFIG)["messages"]
    for words in ("Two", "Too"):
        bot.invoke({"messages": [*earlier, lc.HumanMessage(words, id="m2")]}, CONFIG)
    assert texts(sync) == ["One", "OK", "Too", "OK"]


def test_replies_that_are_passed_to_another_channel_are_paid_for_once(make, sync):
    bot = make()
    earlier = bot.invoke({"messages": "One"}, {"configurable": {"thread_id": "first"}})["messages"]
    bot.invoke({"messages": [*earlier, ("user", "Two")]}, CONFIG)
    assert texts(sync) == ["One", "OK", "Two", "OK"] and sync.stats().turns == 2


def test_attachments_keep_their_settings(lc, make, sync, server):
    def asked(api, *blocks):
        sync.reset("c")
        make(api).invoke({"messages": [lc.HumanMessage([*blocks])]}, CONFIG)
        return server.requests[-1]["messages"][-1]["content"]

    tall = {"url": f"data:image/png;base64,{encoded(png(9, 9000))}", "detail": "low"}
    song = {"type": "audio", "base64": encoded(b"ID3"), "mime_type": "audio/mp3"}
    [image] = asked("openai", {"type": "image_url", "image_url": tall})
    assert image["image_url"]["detail"] == "low" and image["image_url"]["url"] != tall["url"]
    bot = LangChain(sync, "openai", server.url, model="gpt-4o-audio-preview").agent
    bot.invoke({"messages": [lc.HumanMessage([song])]}, CONFIG)
    assert server.requests[-1]["messages"][-1]["content"][0]["input_audio"]["format"] == "mp3"
    cited = {"title": "Report", "citations": {"enabled": True}}
    report = {"type": "file", "base64": encoded(pdf()), "mime_type": "application/pdf"}
    passage = [{"type": "text", "text": "It rains"}]
    found = {"type": "search_result", "source": "a", "title": "b", "content": passage}
    document, words = asked("anthropic", report | {"extras": cited}, found)
    assert cited.items() <= document.items() and [words] == passage


def test_a_link_that_one_provider_fetched_is_a_note_for_one_that_cannot(lc, make, server):
    link = {"type": "file", "url": "https://a.test/report.pdf"}
    make("anthropic").invoke({"messages": [lc.HumanMessage([link])]}, CONFIG)
    make("openai").invoke({"messages": "And now?"}, CONFIG)
    assert [link["url"] in str(request) for request in server.requests] == [True, False]


def test_an_uploaded_image_is_a_note_for_chat_completions(lc, make, server):
    upload = {"type": "image", "file_id": "file-1"}
    for question in (lc.HumanMessage([upload]), "And now?"):
        make("openai").invoke({"messages": [question]}, CONFIG)
        assert server.requests[-1]["messages"][1]["content"].startswith("[")


FOUND = {"type": "search_result", "source": "a", "title": "b"}
FOUND["content"] = [{"type": "text", "text": "It rains"}]


@pytest.mark.parametrize("api", ["anthropic", "openai", "responses"])
def test_no_block_that_a_model_cannot_take_breaks_the_channel(lc, make, server, api):
    blocks = [
        {"type": "file", "url": "https://a.test/report.pdf"},
        {"type": "audio", "url": "https://a.test/song.mp3"},
        {"type": "video", "url": "https://a.test/film.mp4"},
        {"type": "text-plain", "text": "Minutes", "mime_type": "text/plain"},
        FOUND,
        "bare",
    ]
    bot = make(api, max_tokens=20_000)
    for block in blocks:
        bot.invoke({"messages": [lc.HumanMessage([block])]}, CONFIG)
    sent = json.dumps(server.requests[-1])
    assert all(words in sent for words in ("Minutes", "It rains", "bare"))
    assert ("report.pdf" in sent) == (api != "openai")
    assert ('"search_result"' in sent) == (api == "anthropic")


@pytest.mark.parametrize("block", [FOUND, {"type": "file", "file_id": "file_1"}])
def test_a_result_that_was_made_for_one_provider_is_mended_for_another(make, server, block):
    def look(city: str) -> list:
        """Look at the sky."""
        return [block]

    server.script(reply("anthropic", "", *lookups("Oslo")))
    for api in ("anthropic", "openai"):
        make(api, tools=[look]).invoke({"messages": "Weather?"}, CONFIG)
    marks = ('"search_result"', "file_1")
    assert [any(m in json.dumps(each) for m in marks) for each in server.requests] == [0, 1, 0]


def test_a_search_that_found_a_tool_which_is_gone_is_left_out(make, server):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "tool_search_tool_bm25"}
    found = {"type": "tool_search_tool_search_result"}
    found["tool_references"] = [{"type": "tool_reference", "tool_name": "look"}]
    result = {"type": "tool_search_tool_result", "tool_use_id": "srvtoolu_1", "content": found}
    response = reply("anthropic", "Found.")
    response["content"][1:1] = [search | {"input": {"query": "sky"}}, result]
    server.script(response)
    for options in ({}, {}, {"tools": []}):
        make("anthropic", **options).invoke({"messages": "Weather?"}, CONFIG)
    assert ["tool_reference" in str(each) for each in server.requests] == [False, True, False]


@pytest.mark.parametrize("wrapper", ["bind", "fallbacks", "configurable"])
def test_thinking_goes_back_to_a_model_inside_a_wrapper(sync, server, wrapper):
    from langchain.agents import create_agent
    from langchain.chat_models import init_chat_model

    from store.integrations.langchain import HistoryMiddleware

    model = LangChain.model("anthropic", server.url)
    own = {"api_key": "none", "base_url": server.url, "configurable_fields": ["temperature"]}
    wrapped = {
        "bind": model.bind(stop=["Bye"]),
        "fallbacks": model.with_fallbacks([model]),
        "configurable": init_chat_model(model.model, **own),
    }
    server.script(reply("anthropic", "", *lookups("Oslo")))
    bot = create_agent(wrapped[wrapper], tools=[look], middleware=[HistoryMiddleware(sync)])
    bot.invoke({"messages": "Weather?"}, CONFIG)
    assert '"seal' in json.dumps(server.requests[-1])


def claude_on_bedrock(url, converse):
    from langchain_aws import ChatBedrock

    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    where = {"region": "us-east-1", "endpoint_url": url, "beta_use_converse_api": converse}
    return ChatBedrock(model=stub.BEDROCK_CLAUDE, **keys, **where)


def claude_on_vertex(url):
    """The real class needs another google-genai than ours, so this has only its name and place."""
    from langchain_core.language_models import BaseChatModel

    inner = LangChain.model("anthropic", url)

    class ChatAnthropicVertex(BaseChatModel):
        __module__ = "langchain_google_vertexai.model_garden"
        _llm_type = "vertex"
        model_name: str = "claude-sonnet-4-6"

        def bind_tools(self, tools, **options):
            return self.bind(**inner.bind_tools(tools, **options).kwargs)

        def _generate(self, messages, **options):
            return inner._generate(messages, **options)

    return ChatAnthropicVertex()


@pytest.mark.parametrize("host", ["invoke", "converse", "vertex"])
def test_thinking_goes_back_to_claude_on_another_host(sync, server, host):
    from langchain.agents import create_agent

    from store.integrations.langchain import HistoryMiddleware

    first = reply("anthropic", "", *lookups("Oslo"))
    if host == "converse":
        thought = {"reasoningText": {"text": "Let me see.", "signature": "seal"}}
        call = {"toolUseId": "c1", "name": "look", "input": {"city": "Oslo"}}
        first = stub.bedrock_reply([{"reasoningContent": thought}, {"toolUse": call}])
    server.script(first, "Wet.", first, "Wet.")
    if host == "vertex":
        model = claude_on_vertex(server.url)
    else:
        model = claude_on_bedrock(server.url, converse=host == "converse")
    for middleware in [], [HistoryMiddleware(sync, "c")]:
        create_agent(model, tools=[look], middleware=middleware).invoke({"messages": "Weather?"})
    _, without_ours, _, with_ours = server.requests
    assert '"seal' in json.dumps(with_ours)
    assert with_ours["messages"] == without_ours["messages"]
    assert texts(sync) == ["Weather?", "", "Rain in Oslo", "Wet."]


def test_a_gateway_is_known_by_the_address_of_its_client(lc, sync):
    """The model is a fake with ChatOpenAI's field for the address, and calls nothing."""
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel

    from store.integrations.langchain import HistoryMiddleware

    class Gateway(GenericFakeChatModel):
        openai_api_base: str = "https://api.cerebras.ai/v1"

    bare = stub.chat_reply("Hi", model="gpt-oss-120b")
    about = {"model_provider": "openai", "model_name": bare["model"], "token_usage": bare["usage"]}
    model = Gateway(messages=iter([lc.AIMessage("Hi", response_metadata=about)]))
    create_agent(model, middleware=[HistoryMiddleware(sync)]).invoke({"messages": "Hi"}, CONFIG)
    cost = sync.add_response("d", bare | {"time_info": {}}).usage.cost_usd
    assert sync.stats("c").cost_usd == cost > 0
