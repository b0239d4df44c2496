"""Replies and tool results that arrive after their question was erased, deleted or hidden."""

import pytest

from tests.support.exchanges import reply

ERASURES = {
    "forget the person": lambda history: history.forget(author_id="ann", scrub=False),
    "forget the channel": lambda history: history.forget(channel="c", scrub=False),
    "delete the channel": lambda history: history.delete_channel("c"),
}


def said(history):
    return [message.text for message in history.messages()]


def respond(history, with_context, *calls, **options):
    context = history.context("c") if with_context else None
    return history.add_response("c", reply("About Ann.", *calls), context=context, **options)


@pytest.mark.parametrize("with_context", [False, True])
@pytest.mark.parametrize("erasure", ERASURES)
def test_a_run_whose_chat_is_erased_stores_nothing_more_and_still_counts(
    sync, erasure, with_context
):
    sync.set_channel("c", owner_id="ann")
    sync.add("c", "Look me up.", author_id="ann")
    respond(sync, with_context, "t1")
    ERASURES[erasure](sync)

    late = [sync.add_tool_result("c", "t1", "Ann lives here."), respond(sync, with_context, "t2")]
    late += [sync.add_tool_result("c", "t2", "More."), respond(sync, with_context)]
    sync.add_usage("c", reply()["usage"], model="claude-sonnet-4-5", author_id="ann")

    assert [message.seq for message in late] == [0] * 4
    assert (sync.channels(), said(sync), sync.stats().turns) == ([], [], 4)
    assert sync.stats(author_id="ann").turns == (4 if erasure == "delete the channel" else 0)
    sync.add("c", "Welcome back.", role="assistant")
    assert said(sync) == ["Welcome back."]


@pytest.mark.parametrize("with_context", [False, True])
def test_in_a_group_only_the_forgotten_persons_run_is_dropped(sync, with_context):
    sync.add("c", "Morning.", author_id="bob")
    sync.add("c", "Look me up.", author_id="ann")
    respond(sync, with_context, "t")
    sync.add("c", "lol", author_id="bob")
    sync.forget(author_id="ann", scrub=False)

    sync.add_tool_result("c", "t", "Ann lives here.")
    respond(sync, with_context, message_id="sent")
    sync.add("c", "About Ann.", role="assistant", message_id="sent")  # the platform's echo
    sync.add("c", "And me?", author_id="bob")
    sync.add_response("c", reply("About Bob."))

    assert said(sync) == ["Morning.", "lol", "And me?", "About Bob."]
    assert [sync.stats(author_id=who).turns for who in (None, "ann", "bob")] == [3, 0, 1]


@pytest.mark.parametrize("naming", ["context", "reply_to"])
def test_of_two_replies_on_their_way_only_the_forgotten_persons_is_dropped(sync, naming):
    options = {}
    for person in ("ann", "bob"):
        sync.add("c", f"I am {person}.", author_id=person, message_id=f"by {person}")
        options[person] = {naming: sync.context("c") if naming == "context" else f"by {person}"}
    sync.forget(author_id="ann", scrub=False)
    for person in ("ann", "bob"):
        sync.add_response("c", reply(f"Hello, {person}."), **options[person])
    assert said(sync) == ["I am bob.", "Hello, bob."]
    assert [sync.stats(author_id=who).turns for who in (None, "ann", "bob")] == [2, 0, 1]


def test_a_late_result_stays_out_of_a_chat_that_has_begun_again(sync):
    sync.add("c", "Look me up.")
    respond(sync, True, "t")
    sync.delete_channel("c")
    sync.add("c", "A new start.")
    sync.add_tool_result("c", "t", "Ann lives here.")
    respond(sync, False)
    sync.add_response("c", reply("Welcome."))
    assert said(sync) == ["A new start.", "Welcome."]


def test_a_reply_without_a_context_does_not_make_the_chat_again(sync):
    sync.add("c", "Who am I?", author_id="ann")
    sync.delete_channel("c")
    assert respond(sync, False).seq == 0
    assert (sync.channels(), sync.stats(author_id="ann").turns) == ([], 1)


def test_the_bot_may_open_a_new_chat_under_an_erased_key(sync):
    sync.add("c", "Never answered.")
    sync.delete_channel("c")
    assert sync.add("c", "Welcome.", role="assistant").seq == 1
    sync.delete_channel("c")
    assert respond(sync, True).seq == 1


def test_an_erasure_is_not_remembered_for_ever(sync, sql):
    sync.add("c", "Look me up.")
    respond(sync, True, "t")
    sync.delete_channel("c")
    sql("UPDATE history_erasures SET noted_at = '2020-01-01 00:00:00'")
    assert respond(sync, False).seq == 1
    sync.add("other", "Hello.")
    sync.delete_channel("other")
    assert sql("SELECT count(*) FROM history_erasures") == [(1,)]


def test_the_answer_to_a_deleted_question_is_stored_and_is_still_its_askers(sync):
    asked = sync.add("c", "Look me up.", author_id="ann")
    context = sync.context("c")
    sync.add("c", "lol", author_id="bob")
    sync.delete("c", asked)
    sync.add_response("c", reply("Looking.", "t"), context=context)
    sync.add_tool_result("c", "t", "Ann lives here.")
    respond(sync, True)
    assert (len(said(sync)), sync.stats(author_id="ann").turns) == (4, 2)
    sync.forget(author_id="ann", scrub=False)
    assert said(sync) == ["lol"]


def test_what_was_on_its_way_at_a_reset_is_hidden(sync):
    sync.add("c", "Look me up.", author_id="ann")
    respond(sync, True, "t1")
    context = sync.context("c")
    sync.reset("c")
    sync.add_tool_result("c", "t1", "First.")
    sync.add_response("c", reply("Looking again.", "t2"), context=context)
    sync.add_tool_result("c", "t2", "Second.")
    assert (sync.recent("c"), sync.context("c").messages) == ([], [])
    assert (len(said(sync)), sync.stats(author_id="ann").turns) == (5, 2)
    sync.add("c", "A new start.")
    respond(sync, True)
    assert [message.text for message in sync.recent("c")] == ["A new start.", "About Ann."]


def test_a_late_result_does_not_pass_for_that_of_an_earlier_call_with_its_id(sync):
    sync.add("c", "Look me up.", author_id="bob")
    sync.add_response("c", reply("About Bob.", "t"))
    sync.add_tool_result("c", "t", "Bob lives here.")
    sync.add_response("c", reply("Found."))
    before = said(sync)
    sync.add("c", "Me too.", author_id="ann")
    respond(sync, True, "t")
    sync.forget(author_id="ann", scrub=False)

    assert sync.add_tool_result("c", "t", "Ann lives here.").seq == 0
    assert said(sync) == before


def ask(history, person):
    return history.add("c", f"I am {person}.", author_id=person)


def answer(history, text, *calls, with_context=False):
    context = history.context("c") if with_context else None
    return history.add_response("c", reply(text, *calls), context=context)


@pytest.mark.parametrize("first", ["ann", "bob"])
def test_of_two_open_calls_with_one_id_the_nearest_gets_the_first_result(sync, first):
    people = [first, *{"ann", "bob"} - {first}]
    for person in people:
        ask(sync, person)
        answer(sync, f"Looking for {person}.", "t", with_context=True)
    sync.forget(author_id="ann", scrub=False)
    for person in reversed(people):
        sync.add_tool_result("c", "t", f"Found {person}.")
    assert said(sync) == ["I am bob.", "Looking for bob.", "Found bob."]


@pytest.mark.parametrize(
    ("results", "with_context"), [("ab", False), ("ab", True), ("ba", True), ("b", False)]
)
def test_another_persons_run_goes_on_beside_an_erased_one(sync, results, with_context):
    for person in ("bob", "ann"):
        ask(sync, person)
        answer(sync, "Looking.", person[0], with_context=True)
    sync.forget(author_id="ann", scrub=False)
    for id in results:
        sync.add_tool_result("c", id, f"Result {id}.")
    assert answer(sync, "Found.", with_context=with_context).question_seq == 1
    assert said(sync) == ["I am bob.", "Looking.", "Result b.", "Found."]


def test_someone_who_waited_behind_an_erased_call_is_answered(sync):
    ask(sync, "ann")
    answer(sync, "Looking.", "t")
    waiting = ask(sync, "bob")
    sync.forget(author_id="ann", scrub=False)
    assert answer(sync, "Hello, bob.").question_seq == waiting.seq


@pytest.mark.parametrize("erasure", ERASURES)
def test_a_result_with_no_stored_call_is_kept_after_an_erasure(sync, erasure):
    ask(sync, "ann")
    answer(sync, "Looking.", "t")
    ERASURES[erasure](sync)
    ask(sync, "bob")
    sync.add_tool_result("c", "unstored", "Bob lives here.")
    answer(sync, "Found.")
    sync.add_tool_result("c", "t", "Ann lives here.")
    assert said(sync) == ["I am bob.", "Bob lives here.", "Found."]


@pytest.mark.parametrize("with_context", [False, True])
def test_a_late_reply_does_not_cost_the_next_chat_its_answer(sync, with_context):
    ask(sync, "ann")
    old = sync.context("c")
    sync.delete_channel("c")
    ask(sync, "bob")
    sync.add_response("c", reply("About Ann.", "t"), context=old)
    if with_context:
        sync.add_tool_result("c", "t", "Ann lives here.")
    answer(sync, "Hello, bob.", with_context=with_context)
    assert said(sync) == ["I am bob.", "Hello, bob."]


def test_a_greeting_is_kept_while_the_deleted_chats_tool_still_runs(sync):
    ask(sync, "ann")
    answer(sync, "Looking.", "t")
    sync.delete_channel("c")
    sync.add("c", "Welcome.", role="assistant")
    sync.add_tool_result("c", "t", "Ann lives here.")
    answer(sync, "About Ann.")
    assert said(sync) == ["Welcome."]


@pytest.mark.parametrize("others", [[], ["bob"]])
def test_a_late_answer_in_plain_text_is_dropped_too(sync, others):
    for person in (*others, "ann"):
        ask(sync, person)
    sync.forget(author_id="ann", scrub=False)
    sync.add("c", "About Ann.", role="assistant")
    assert (said(sync), len(sync.channels())) == (["I am bob."] * len(others), len(others))


def test_a_feed_goes_on_after_its_reader_is_forgotten(sync):
    sync.add("c", "News.", role="assistant")
    ask(sync, "ann")
    sync.forget(author_id="ann", scrub=False)
    sync.add("c", "More news.", role="assistant")
    assert said(sync) == ["News.", "More news."]


def test_a_reply_with_no_context_still_answers_a_question_that_was_just_deleted(sync):
    ask(sync, "bob")
    sync.delete("c", ask(sync, "ann"))
    answer(sync, "About Ann.")
    assert sync.stats(author_id="ann").turns == 1
    sync.forget(author_id="ann", scrub=False)
    assert said(sync) == ["I am bob."]
