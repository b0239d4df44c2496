"""Requests for Converse, checked against boto3's own description of the API."""

import botocore.session
import pytest
from botocore.validate import validate_parameters

from tests.support import model_server as stub
from tests.support import rules, wire

NOVA = "us.amazon.nova-pro-v1:0"


@pytest.fixture(scope="module")
def validate():
    service = botocore.session.get_session().get_service_model("bedrock-runtime")
    shape = service.operation_model("Converse").input_shape
    return lambda **request: validate_parameters(request, shape)


@pytest.mark.parametrize("remarks", [[], ["And tomorrow?"]])
@pytest.mark.parametrize(("model", "marked"), [(NOVA, 0), (stub.BEDROCK_CLAUDE, 2)])
def test_nova_gets_no_cache_point_beside_a_result(sync, validate, model, marked, remarks):
    sync.add("c", "Weather?")
    sync.add_response("c", wire.response("bedrock", "Hm.", [("a", "look", "{}")]), model=model)
    sync.add_tool_result("c", "a", "Sunny")
    for remark in remarks:
        sync.add("c", remark)
    messages = sync.context("c", model=model).for_bedrock(cache=True)
    validate(modelId=model, messages=messages)
    rules.check("bedrock", messages, model=model)
    assert [n for n, message in enumerate(messages) if "cachePoint" in str(message)] == [marked]


def test_a_guarded_system_prompt_is_accepted_counted_and_sent_to_others_as_text(sync, validate):
    system = [{"text": "Be brief."}, {"guardContent": {"text": {"text": "Speak only of music."}}}]
    sync.add("c", "Hi")
    context = sync.context("c", system=system)
    validate(modelId=NOVA, system=context.system, messages=context.for_bedrock())
    assert context.system == system
    assert context.for_openai()[0]["content"] == "Be brief.\n\nSpeak only of music."
    assert context.tokens > sync.context("c", system=system[:1]).tokens
