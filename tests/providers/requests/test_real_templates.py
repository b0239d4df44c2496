"""Real models' chat templates, in a real llama-server, accept our requests and lose no text."""

import json
import re
from functools import partial

import pytest

from store import SyncHistoryStore
from tests.support import llama
from tests.support.model_server import chat_call, chat_reply

pytestmark = pytest.mark.slow

# Each template's file, and a name that its model is served under.
MODELS = {
    "google-gemma-2-2b-it": "gemma2:2b",
    "gemma3": "ggml-org/gemma-3-4b-it-GGUF",
    "google-gemma-4-31B-it": "google/gemma-4-31B-it",
    "mistralai-Mistral-Nemo-Instruct-2407": "mistral-nemo",
    "Mistral-Small-3.2-24B-Instruct-2506": "Mistral-Small-3.2-24B-Instruct-2506-Q4_K_M.gguf",
    "mistralai-Ministral-3-14B-Reasoning-2512": "ministral-3:14b",
    "unsloth-mistral-Devstral-Small-2507": "devstral-small-2507",
    "mistral_medium_3_5_v2": "mistralai/Mistral-Medium-3.5-128B",
    "mistral_large_4": "mistral-large-4",
    "llama3": "Meta-Llama-3-8B-Instruct",
    "meta-llama-Llama-3.1-8B-Instruct": "llama3.1:8b",
    "meta-llama-Llama-3.2-3B-Instruct": "meta-llama/Llama-3.2-3B-Instruct",
    "meta-llama-Llama-3.3-70B-Instruct": "llama-3.3-70b-instruct",
    "Qwen-Qwen2.5-7B-Instruct": "qwen2.5:7b",
    "Qwen-Qwen3-0.6B": "ollama_chat/qwen3:0.6b",
    "Qwen3-Coder": "qwen3-coder",
    "Qwen3.5-4B": "Qwen/Qwen3.5-4B",
    "qwen3_8": "qwen3.8",
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": "DeepSeek-R1-Distill-Llama-8B",
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": "DeepSeek-R1-Distill-Qwen-32B",
    "deepseek-ai-DeepSeek-V3.1": "deepseek-v3.1",
    "deepseek-ai-DeepSeek-V3.2": "deepseek-ai/DeepSeek-V3.2",
    "deepseek-ai-DeepSeek-V4": "deepseek-v4-pro",
    "openai-gpt-oss-120b": "openai/gpt-oss-120b",
    "GLM-4.7-Flash": "GLM-4.7-Flash",
    "glm5_2": "zai-org/GLM-5.2",
    "Kimi-K2-Thinking": "kimi-k2-thinking",
    "Kimi-K3": "moonshotai/Kimi-K3",
    "microsoft-Phi-3.5-mini-instruct": "phi3.5",
    "phi4": "microsoft/phi-4",
    "phi4_mini": "Phi-4-mini-instruct",
}
LLAMA = "meta-llama-Llama-3.1-8B-Instruct"

# Every text holds a word that starts with ZZ, by which it is looked for in the prompt.
MARK = re.compile(r"ZZ[a-z]+[0-9]*_")
SYSTEM = "You are ZZsystem_."
PLACE = {"type": "object", "properties": {"place": {"type": "string", "description": "Where"}}}
LOOK = {"name": "look", "description": "Look around."}
TOOLS = [{"type": "function", "function": LOOK | {"parameters": PLACE}}]


def call(history, channel, *numbers, text=None, answered=True, size=1):
    calls = [chat_call(f"call_{n}", arguments=json.dumps({"place": f"ZZin{n}_"})) for n in numbers]
    history.add_response(channel, chat_reply(text, calls, prompt_tokens=None))
    for n in numbers if answered else ():
        history.add_tool_result(channel, f"call_{n}", f"ZZresult{n}_" + " and so on" * size)


def chat(history, channel, turns):
    for n in range(turns):
        history.add(channel, f"ZZask{n}_ What about thing {n}?" + " Do tell." * 8, author="Ann")
        history.add(channel, f"ZZreply{n}_ It is fine.", role="assistant")
    history.add(channel, "ZZlast_ And now?", author="Ann")


def group_chat(history, channel):
    for n, author in enumerate(["Ann", "Bob", None, None, "Bob", "Ann"]):
        history.add(channel, f"ZZline{n}_", author=author, role="user" if author else "assistant")


def greeting_first(history, channel):
    history.add(channel, "ZZhello_", role="assistant")
    history.add(channel, "ZZhi_", author="Ann")


def moved_window(history, channel):
    chat(history, channel, 20)
    return {"max_tokens": 500}, "ZZreply19_"


def summary(history, channel):
    chat(history, channel, 20)
    history.summarize(channel, lambda *_: "ZZsummary_", max_tokens=500)
    return {"max_tokens": 500}, "ZZsummary_"


def recall(history, channel):
    history.add(channel, "ZZrecalled_ I am allergic to peanuts.", author="Ann")
    chat(history, channel, 40)
    return {"max_tokens": 1000, "recall": "peanuts"}, "ZZrecalled_"


def note(history, channel):
    chat(history, channel, 1)
    return {"note": "ZZnote_"}, "ZZnote_"


def single_call(history, channel):
    history.add(channel, "ZZask_")
    call(history, channel, 1)


def calls_with_words(history, channel):
    history.add(channel, "ZZask_")
    call(history, channel, 1, text="ZZwords1_")
    call(history, channel, 2, text="ZZwords2_")
    history.add(channel, "ZZanswer_", role="assistant")
    history.add(channel, "ZZthanks_")


def parallel_calls(history, channel):
    history.add(channel, "ZZask_")
    call(history, channel, 1, 2, 3, text="ZZwords_")


def interrupted_calls(history, channel):
    history.add(channel, "ZZask_")
    call(history, channel, 1, 2, answered=False)
    history.add_tool_result(channel, "call_2", "ZZresult2_")
    history.add(channel, "ZZagain_")


def call_after_a_reply(history, channel):
    history.add(channel, "ZZask_")
    history.add(channel, "ZZmoment_", role="assistant")
    call(history, channel, 1)
    history.add(channel, "ZZanswer_", role="assistant")
    history.add(channel, "ZZthanks_")


def note_after_a_call(history, channel):
    single_call(history, channel)
    return {"note": "ZZnote_"}, "ZZnote_"


def cleared_calls(history, channel):
    history.add(channel, "ZZask_")
    for n in range(6):
        call(history, channel, n, size=200)
    assert "[Cleared" in str(history.context(channel, max_tokens=2000).for_openai())
    return {"max_tokens": 2000}, "ZZin0_ ZZresult5_"


WITHOUT_TOOLS = [group_chat, greeting_first, moved_window, summary, recall, note]
WITH_TOOLS = [
    single_call,
    calls_with_words,
    parallel_calls,
    interrupted_calls,
    call_after_a_reply,
    note_after_a_call,
    cleared_calls,
]


@pytest.fixture(scope="module")
def ask():
    """Gives a case's context, and the marks that must reach the prompt."""
    with SyncHistoryStore(":memory:") as history:
        cases = {case: case(history, case.__name__) for case in WITHOUT_TOOLS + WITH_TOOLS}

        def ask(case, **naming):
            options, needed = cases[case] or ({}, "")
            tools = TOOLS if case in WITH_TOOLS else None
            context = history.context(
                case.__name__, system=SYSTEM, tools=tools, **options, **naming
            )
            if "max_tokens" in options:  # some texts are left out, but none that GPT is sent
                texts = history.context(
                    case.__name__, system=SYSTEM, tools=tools, model="gpt-4o", **options
                ).for_openai()
            else:
                texts = [SYSTEM, *(message.content for message in history.messages(case.__name__))]
            return context, {*MARK.findall(f"{texts} {needed}")}

        yield ask


def trouble(marks, send):
    """Why a request was refused, or the marks that its prompt lacks."""
    try:
        return sorted(marks - {*MARK.findall(send())})
    except llama.Refused as refusal:
        return str(refusal)[-200:]


@pytest.mark.parametrize("template", MODELS)
def test_every_text_reaches_the_prompt(llama_model, ask, template):
    troubles = {}
    with llama.LlamaServer(llama_model, template) as server:
        for case in WITHOUT_TOOLS + WITH_TOOLS:
            tools = {"tools": TOOLS} if case in WITH_TOOLS else {}
            for model in [MODELS[template]] if tools else [MODELS[template], None]:
                context, marks = ask(case, model=model)
                messages = context.for_openai()
                if found := trouble(marks, partial(server.prompt, messages, **tools)):
                    troubles[case.__name__, model] = found
    assert troubles == {}


@pytest.mark.parametrize("template", ["gemma3", "Mistral-Small-3.2-24B-Instruct-2506", LLAMA])
def test_the_same_holds_through_messages_and_responses(llama_model, ask, template):
    troubles = {}
    with llama.LlamaServer(llama_model, template) as server:
        for case in WITHOUT_TOOLS + WITH_TOOLS:
            context, marks = ask(case, model=MODELS[template])
            requests = {
                "/v1/messages": {"system": context.system, "messages": context.for_anthropic()},
                "/v1/responses": {"input": context.for_responses()},
            }
            for path, fields in requests.items():
                if found := trouble(marks, partial(server.prompt_through, path, **fields)):
                    troubles[case.__name__, path] = found
    assert troubles == {}


@pytest.mark.parametrize(
    ("template", "family"),
    [("gemma3", "gemma"), ("Mistral-Small-3.2-24B-Instruct-2506", "mistral"), (LLAMA, "llama")],
)
def test_a_family_stands_for_the_name_of_a_model_under_an_alias(llama_model, ask, template, family):
    with llama.LlamaServer(llama_model, template) as server:
        for case in WITH_TOOLS:
            context, marks = ask(case, model="gpt-4o", family=family)
            assert not trouble(marks, partial(server.prompt, context.for_openai(), tools=TOOLS))


@pytest.mark.parametrize("template", ["Qwen3.5-4B", "gemma3"])
@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_system_prompt_with_no_message_reaches_the_prompt(llama_model, sync, template):
    with llama.LlamaServer(llama_model, template) as server:
        for model in MODELS[template], "local":
            assert SYSTEM in server.prompt(
                sync.context("c", system=SYSTEM, model=model).for_openai()
            )
