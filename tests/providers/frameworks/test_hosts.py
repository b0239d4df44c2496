"""A framework's OpenAI client drops the fields that show a gateway, but knows its address."""

import pytest
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.usage import RequestUsage

from tests.support import model_server as stub

COUNTS = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}


@pytest.mark.parametrize(
    ("address", "model", "own_fields"),
    [
        ("https://api.groq.com/openai/v1/", "openai/gpt-oss-120b", {"x_groq": {}}),
        ("https://api.cerebras.ai/v1/", "gpt-oss-120b", {"time_info": {}}),
        ("https://openrouter.ai/api/v1/", "openai/gpt-4o-mini", {"id": "gen-1"}),
    ],
)
def test_a_reply_through_pydantic_ai_costs_what_the_bare_response_does(
    sync, address, model, own_fields
):
    def cost(url):
        used = RequestUsage(input_tokens=1000, output_tokens=100)
        reply = ModelResponse(
            [TextPart("Hi")], usage=used, model_name=model, provider_name="openai", provider_url=url
        )
        return sync.add_response("c", reply).usage.cost_usd

    bare = sync.add_response("c", stub.chat_reply("Hi", model=model, **COUNTS) | own_fields)
    assert cost(address) == bare.usage.cost_usd > 0
    assert cost(address.replace("https://", "https://not")) is None
