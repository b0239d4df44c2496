"""`context(regenerate=)`: a reply is replaced only once there is a whole new one."""

import pytest

from store import InvalidInputError
from tests.support.exchanges import chat, reply


def visible(history):
    return [message.text for message in history.recent("c")]


@pytest.fixture
def old(sync):
    sync.add("c", "Question", author_id="ann")
    return sync.add_response("c", reply("Old."), context=sync.context("c"), message_id=1)


def test_each_try_sends_the_first_request_and_replaces_the_last_try(sync):
    sync.add_messages("c", chat(20))
    question = sync.add("c", "Question", author_id="ann")
    first = sync.context("c", max_tokens=600)
    sync.add("c", "Meanwhile", author_id="ben")
    answer = sync.add_response("c", reply("Long. " * 200), context=first)
    sync.add("c", "Afterwards", author_id="ben")

    for text in ("Second.", "Third."):
        again = sync.context("c", max_tokens=600, regenerate=answer.seq)
        assert again.for_anthropic() == first.for_anthropic()
        assert answer in sync.recent("c")
        answer = sync.add_response("c", reply(text), context=again)
        assert visible(sync)[-3:] == ["Question", "Meanwhile", text]
        assert answer.question_seq == question.seq
    assert "Second." not in str(sync.context("c").for_anthropic())
    assert sync.stats(author_id="ann").turns == 3


def test_an_interrupted_or_empty_try_is_counted_and_replaces_nothing(sync, old):
    before = sync.context("c").for_openai()
    chunks = [{"choices": [{"delta": {"content": "Half"}}]}]
    with sync.add_stream("c", chunks, context=sync.context("c", regenerate=old)) as stream:
        list(stream)
    sync.add_response("c", reply(""), context=sync.context("c", regenerate=old))

    assert (visible(sync), sync.context("c", model="x").messages[-1]) == (["Question", "Old."], old)
    assert (sync.context("c").for_openai(), sync.stats(author_id="ann").turns) == (before, 3)
    assert sync.add_response("c", reply("Unprompted.")).question_seq is None


def test_a_try_hides_nothing_that_came_after_its_context(sync, old):
    slow, quick = (sync.context("c", regenerate=old) for _ in range(2))
    for _retry in range(2):
        sync.add_response("c", reply("Quick."), context=quick, message_id=2)
    sync.add_response("c", reply("Slow."), context=slow)
    assert visible(sync) == ["Question", "Quick."]


def test_a_try_that_is_not_stored_hides_nothing(sync, old):
    again = sync.context("c", regenerate=old)
    assert sync.add_response("c", reply("New."), context=again, message_id=1) == old
    assert visible(sync) == ["Question", "Old."]
    sync.delete_channel("c")
    sync.add("c", "Another chat")
    assert sync.add_response("c", reply("New."), context=again).seq == 0
    assert visible(sync) == ["Another chat"]


def test_only_a_visible_reply_can_be_regenerated(sync, old):
    sync.rewind("c", old)
    for target in (old, 1, 99, "2"):
        with pytest.raises(InvalidInputError, match="regenerate"):
            sync.context("c", regenerate=target)
