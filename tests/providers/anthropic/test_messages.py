"""What only the Messages API and Claude's models have."""

from datetime import UTC, datetime, timedelta

import pytest
from anthropic.types.beta import BetaSystemMessageParam

from tests.support import rules
from tests.support.media import block, pdf

FOR_ONE_TURN = BetaSystemMessageParam(role="system", content="Rhyme.", clear_at="next_user_message")
QUESTION = {"role": "user", "content": "Hi"}


def test_a_system_message_for_one_turn_is_kept_and_never_becomes_the_prompt(sync):
    lasting = BetaSystemMessageParam(role="system", content="Be brief.", clear_at="never")
    *_, passing = sync.add_messages("c", [lasting, QUESTION, FOR_ONE_TURN])
    sync.add_messages("copy", sync.recent("c"))
    sync.add_messages("in a row", [lasting, FOR_ONE_TURN, QUESTION])
    assert passing.content == [FOR_ONE_TURN]
    assert {sync.context(each).system for each in ("c", "copy", "in a row")} == {"Be brief."}


def test_a_system_message_for_one_turn_does_not_let_the_prompt_expire(sync):
    now = datetime.now(UTC)
    sync.add("c", "Be brief.", role="system", at=now - timedelta(days=9))
    sync.add_messages("c", [QUESTION, FOR_ONE_TURN])
    sync.forget(before=now - timedelta(days=1))
    assert sync.context("c").system == "Be brief."


@pytest.mark.parametrize("format", ["anthropic", "bedrock", "openai"])
@pytest.mark.parametrize(
    ("model", "is_sent"),
    [
        ("claude-sonnet-4-6", True),
        ("us.anthropic.claude-opus-5-v1:0", True),
        ("claude-haiku-4-5", False),
        ("claude-sonnet-4-20250514", False),
    ],
)
def test_a_long_pdf_goes_to_a_claude_with_a_million_tokens(sync, format, model, is_sent):
    sync.add("c", [block(pdf(150), "application/pdf")])
    messages = getattr(sync.context("c", model=model, max_tokens=900_000), f"for_{format}")()
    rules.check(format, messages, model=model)
    assert ("[An attachment is not shown.]" not in str(messages)) == is_sent
