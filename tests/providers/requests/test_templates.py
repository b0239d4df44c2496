"""The shapes that open models' templates need. test_real_templates.py tries them on a server."""

import pytest

from store import InvalidInputError
from store.providers.families import model_family
from tests.support.model_server import chat_call, chat_reply


def roles(messages):
    return " ".join(
        message["role"] + "*" * len(message.get("tool_calls", ())) for message in messages
    )


@pytest.fixture
def two_calls(sync):
    sync.add("c", "Weather?")
    sync.add_response("c", chat_reply("Wait.", [chat_call("a"), chat_call("b")]))
    for id in "ab":
        sync.add_tool_result("c", id, f"Result {id}")
    return sync


@pytest.mark.parametrize(
    ("model", "family"),
    [
        ("ollama_chat/qwen3:8b", "qwen"),
        ("ollama/mistral", "mistral"),
        ("/opt/llama.cpp/models/gemma-3-4b.gguf", "gemma"),
        ("llama.cpp/default", None),
        (r"C:\llama\models\gemma-3-4b.gguf", "gemma"),
        ("llama.cpp:qwen3", "qwen"),
        ("llama-server", None),
        ("ft:gpt-4o:acme:phi-tutor:9x", "gpt-4"),
        ("gpt_oss_20b", "gpt-oss"),
        ("us.meta.llama3-1-8b-instruct-v1:0", "llama"),
        ("deepseek-ai/DeepSeek-R1-Distill-Qwen-32B", "qwen"),
        ("dolphin3", None),
        ("orchestral-7b", None),
        ("phi4-mini", "phi"),
        ("gpt-oss:20b", "gpt-oss"),
        ("chatgpt-4o-latest", "gpt-4"),
        ("openai/o3", "gpt"),
        ("marco-o1", None),
    ],
)
def test_a_family_is_a_whole_word_of_the_models_own_name(model, family):
    assert model_family(model) == family


@pytest.mark.parametrize("model", [None, "local"])
def test_with_no_known_model_a_user_speaks_first_and_roles_alternate(sync, model):
    sync.add_response("c", chat_reply("Welcome.", model="gpt-4o"))
    sync.add("c", "Hi.", author="Ann")
    sync.add("c", "Hello.", author="Bob")
    context = sync.context("c", model=model)
    for messages in context.for_openai(), context.for_responses():
        assert roles(messages) == "user assistant user"
        assert messages[-1]["content"] == "Ann: Hi.\n\nBob: Hello."
    assert roles(sync.context("c", model="gpt-4o").for_openai()) == "assistant user user"


AS_STORED = "user assistant** tool tool"
ONE_BY_ONE = "user assistant assistant* tool assistant* tool"
IN_WORDS = "user assistant user"


@pytest.mark.parametrize(
    ("naming", "expected"),
    [
        ({"model": "qwen3:8b"}, AS_STORED),
        ({"model": "qwen2.5:7b"}, AS_STORED),
        ({"model": "gemma4:31b"}, AS_STORED),
        ({"model": "mistral-large-latest"}, AS_STORED),
        ({"model": "llama3.1:8b"}, ONE_BY_ONE),
        ({"model": "Meta-Llama-3-1-8B"}, ONE_BY_ONE),
        ({"model": "gpt-oss:20b"}, ONE_BY_ONE),
        ({"model": "llama3:8b"}, IN_WORDS),
        ({"model": "gemma-7b-it"}, IN_WORDS),
        ({"model": "gemma3n:e4b"}, IN_WORDS),
        ({"model": "phi3.5"}, IN_WORDS),
        ({"model": "ft:gpt-4o:acme:phi-tutor:9x"}, AS_STORED),
        ({"model": "prod", "family": "mistral"}, "user assistant user assistant** tool tool"),
        ({"model": "gpt-4o", "family": "gemma"}, IN_WORDS),
        ({"model": "gemma-4-31b", "family": "gemma"}, AS_STORED),
        ({"family": "gemma-4"}, AS_STORED),
    ],
)
def test_calls_take_the_shape_that_the_model_can_read(two_calls, naming, expected):
    messages = two_calls.context("c", **naming).for_openai()
    assert roles(messages) == expected
    assert all(text in str(messages) for text in ("Wait.", "look", "Result a", "Result b"))


@pytest.mark.parametrize("model", ["qwen3", "gemma3", "deepseek-v3.1", "gpt-oss", "local"])
@pytest.mark.parametrize("api", ["openai", "responses", "anthropic", "ollama"])
def test_results_follow_the_order_of_their_calls_where_no_id_is_shown(sync, model, api):
    sync.add("c", "Weather?")
    sync.add_response("c", chat_reply(None, [chat_call("a"), chat_call("b")]))
    for id in "ba":
        sync.add_tool_result("c", id, f"Result {id}")
    request = str(getattr(sync.context("c", model=model), f"for_{api}")())
    assert request.index("Result a") < request.index("Result b")


def test_mistral_nemo_gets_its_prompt_in_the_question_only_after_a_result(sync):
    def start():
        context = sync.context("c", model="mistral-nemo", system="Be brief.")
        return context.for_openai()[0]

    sync.add("c", "Weather?")
    sync.add_response("c", chat_reply(None, [chat_call("a")]))
    sync.add_tool_result("c", "a", "Rain")
    assert start() == {"role": "user", "content": "Be brief.\n\nWeather?"}
    sync.add("c", "Thanks.")
    assert start() == {"role": "system", "content": "Be brief."}


def test_an_unknown_family_is_refused_with_the_known_ones(sync):
    with pytest.raises(InvalidInputError, match=r"family must be one of .*mistral.*'mistal'"):
        sync.context("c", family="mistal")


def test_qwen_behind_litellm_gets_its_reasoning_back(sync):
    response = chat_reply(None, [chat_call("a")], model="qwen3:8b")
    response["choices"][0]["message"]["reasoning_content"] = "Hm."
    sync.add("c", "Weather?")
    sync.add_response("c", response)
    messages = sync.context("c", model="ollama_chat/qwen3:8b").for_openai()
    assert messages[1]["reasoning_content"] == "Hm."


@pytest.mark.parametrize(("model", "expected"), [("deepseek-flash", " "), ("deepseek-chat", None)])
def test_deepseeks_thinking_models_get_a_blank_reasoning(two_calls, model, expected):
    assert two_calls.context("c", model=model).for_openai()[1].get("reasoning_content") == expected
