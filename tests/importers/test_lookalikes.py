"""Data that looks like one thing and is another: read rightly, or refused with the way out."""

import pytest

from store.errors import InvalidInputError
from store.importers.opening import read_data
from store.importers.options import Options

HI = [("user", "hi"), ("assistant", "Hello!")]
ASK = {"role": "user", "content": "hi"}
ANSWER = {"role": "assistant", "content": "Hello!"}
PAIR = {"prompt": "hi", "reply": "Hello!"}


def entries(data, **options):
    return list(read_data(data, Options(**options)).entries)


def said(data, **options):
    return [(entry.body.role, entry.body.text) for entry in entries(data, **options)]


def channels(data, **options):
    return list(dict.fromkeys(entry.channel for entry in entries(data, **options)))


def notes(data):
    reading = read_data(data, Options())
    list(reading.entries)
    return " ".join(reading.notes)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ([ASK | {"chat_id": n, "thread_id": None} for n in (5, 6)], ["5", "6"]),
        ([ASK | {"chat_id": n, "thread_id": 2} for n in (5, 6)], ["5/2", "6/2"]),
        ([ASK | {"chat_id": 5, "thread_id": n} for n in (2, "t_9")], ["5/2", "t_9"]),
        ([ASK | {"thread_id": None, "channel": name} for name in "ab"], ["a", "b"]),
        ([PAIR | {"channel_id": None, "channel": "DM", "user_id": n} for n in (5, 6)], ["5", "6"]),
        ({n: [PAIR | {"session_id": 1, "user_id": n}] for n in (5, 6)}, ["5", "6"]),
        ({"U012AB": [ASK | {"channel": name} for name in ("C01", "C02")]}, ["U012AB"]),
        (
            [{"user_id": n, "sender": s, "text": "hi"} for n in (5, 6) for s in ("user", "bot")],
            ["5", "6"],
        ),
        (
            [{"user_id": n, "sender": s, "text": "hi"} for n in (5, 6) for s in ("Ada", "bot")],
            ["5", "6"],
        ),
        ({"rows": [ASK | {"chat_id": n} for n in (5, 6)]}, ["5", "6"]),
        ({"_default": {"1": ASK | {"chat_id": 5}, "2": ASK | {"chat_id": 6}}}, ["5", "6"]),
        ({"data": [PAIR | {"user_id": n} for n in (5, 6)]}, ["5", "6"]),
        ({"default": [ASK | {"channel": "tea"}, ANSWER]}, ["default"]),
        ({"chat": [PAIR | {"name": name} for name in ("Ada", "Bo")]}, ["chat"]),
        ([ASK | {"guild_id": n, "channel": "tea"} for n in (8, 9, 8)], ["tea", "9/tea"]),
        ([PAIR | {"channel_id": "None", "user_id": n} for n in (5, 6)], ["5", "6"]),
        ([PAIR | {"session_id": "f3a9", "user_id": n} for n in (5, 6)], ["f3a9"]),
    ],
    ids=str,
)
def test_separate_chats_stay_apart(data, expected):
    assert channels(data) == expected


@pytest.mark.parametrize(
    ("data", "apart", "together", "key"),
    [
        ({"2026-03-01": [ASK | {"chat_id": n} for n in (5, 6)]}, "chat_id", "", "2026-03-01"),
        ({"monday": [ASK | {"chat_id": n} for n in (5, 6)]}, "chat_id", "", "monday"),
        ([PAIR | {"session_id": 1, "user_id": n} for n in (5, 6)], "user_id", "session_id", "1"),
    ],
)
def test_chats_that_may_be_separate_need_an_answer(data, apart, together, key):
    with pytest.raises(InvalidInputError, match="--field channel="):
        entries(data)
    assert channels(data, fields={"channel": apart}) == ["5", "6"]
    assert channels(data, fields={"channel": together}) == [key]


def test_a_persons_history_keeps_where_each_message_was_said():
    found = entries({42: [ASK | {"channel_id": n} for n in (5, 6)]})

    assert [(e.channel, e.metadata["channel"]) for e in found] == [("42", "5"), ("42", "6")]


@pytest.mark.parametrize(
    ("data", "remark"),
    [
        ([ASK | {"chat_id": n} for n in (5, None)], "no channel, put in 'imported': 1."),
        ([ASK | {"guild_id": n, "channel": "tea"} for n in (8, 9)], "9/tea"),
        ({90001: {70001: [ASK]}, 90002: {70001: [ASK]}}, "whole path"),
    ],
)
def test_a_channel_with_an_unexpected_name_is_reported(data, remark):
    assert remark in notes(data)


@pytest.mark.parametrize("nothing", ["NULL", "None", "nan", "\\N", 0])
def test_a_placeholder_is_no_id(nothing):
    (entry,) = entries([ASK | {"message_id": nothing, "guild_id": nothing}])

    assert (entry.message_id, entry.guild_id) == (None, None)


@pytest.mark.parametrize(
    "extras",
    [
        {"input": 12, "output": 30},
        {"input": "12", "output": "30"},
        {"prompt": "Be kind.", "completion": "stop"},
    ],
)
def test_a_role_and_a_text_win_over_other_fields(extras):
    found = entries({1: [ASK | extras, ANSWER | extras]})

    assert [entry.body[:2] for entry in found] == HI
    assert [entry.metadata for entry in found] == [extras] * 2


@pytest.mark.parametrize(
    "conversation",
    [
        ["User: hi\nBot: Hello!"],
        ["Human: hi\r\n\r\nAssistant: Hello!"],
        [ASK | {"response": "Hello!"}],
        [{"user": "hi", "bot": "Hello!", "mood": "calm, happy"}],
        [("Ada", "hi", False), ("Pip", "Hello!", True)],
        [(1_772_366_400, "hi", "Hello!")],
        [{"role": "user", "content": "", "question": "hi", "answer": "Hello!"}],
        [{"role": "user", "text": "hi Hello!", "question": "hi", "answer": "Hello!"}],
        [ASK, {"role": "model", "parts": ["Hel", "lo!"]}],
    ],
    ids=str,
)
def test_what_is_plain_raises_no_doubt(conversation):
    assert said({1: conversation}) == HI


@pytest.mark.parametrize(
    ("conversation", "named", "options"),
    [
        ([ASK | {"reply": "what I quote"}, ANSWER], "--shape messages", {"shape": "messages"}),
        ([r | {"assistant": "Pip"} for r in (ASK, ANSWER)], "--shape", {"shape": "messages"}),
        (
            [{"question": "hi", "model": "gpt-4o", "result": "Hello!"}],
            "--field reply=",
            {"fields": {"reply": "result"}},
        ),
        (
            [{"prompt": "You are Pip.", "message": "hi", "response": "Hello!"}],
            "--field prompt=message",
            {"fields": {"prompt": "message"}},
        ),
        (
            [("Ada", "hi", True), ("Pip", "Hello!", False)],
            "--field is_user=3",
            {"fields": {"is_user": "3"}},
        ),
        ([("Ada", "hi", True), ("Pip", "Hello!", False)], "flag", {"assistant": "Pip"}),
        ([("hi", "Hello!", False)], "--field prompt", {"fields": {"prompt": "1", "reply": "2"}}),
        ([(1_234_567_890, "hi", "Hello!")], "--field author_id=1", {"fields": {"author_id": "1"}}),
        ([(2_987_654_321, "hi", "Hello!")], "--field time=1", {"fields": {"time": "1"}}),
        (
            [{"user": "Ada", "command": "hi", "response": "Hello!"}],
            "--field prompt=command",
            {"fields": {"prompt": "command"}},
        ),
    ],
    ids=str,
)
def test_a_doubt_names_its_way_out(conversation, named, options):
    with pytest.raises(InvalidInputError, match=named):
        said({1: conversation})
    assert said({1: conversation}, **options) == HI


@pytest.mark.parametrize("prompt", ["pizza recipe", "你好"])
def test_a_short_prompt_is_not_taken_for_a_name(prompt):
    data = [{"user": prompt, "bot": "Here.", "system": "Be kind."}]

    assert said(data)[0] == ("user", prompt)


def test_a_window_that_starts_with_the_bot_is_told_by_its_people():
    found = said({1: [("Pip", "Hello!", True), ("Ada", "hi", False), ("Bo", "hi", False)]})

    assert [role for role, _ in found] == ["assistant", "user", "user"]


def test_a_list_in_a_names_place_is_refused():
    with pytest.raises(InvalidInputError):
        said({1: [("Ada", "hi", True), (["Pip"], "Hello!", False)]})


def test_strings_that_hold_exchanges_with_a_named_bot_are_split():
    data = {1: ["Ada: hi\nPip: Hello!"] * 2}
    with pytest.raises(InvalidInputError, match="--assistant"):
        said(data)
    assert said(data, assistant="Pip") == HI * 2


def test_a_named_reply_field_leaves_the_bots_own_records_to_it():
    data = [ASK | {"reply": "Hello!"}, ANSWER | {"reply": None}]

    assert said(data, fields={"reply": "reply"}) == [*HI, HI[1]]


def test_a_status_beside_a_pair_is_no_prompt():
    data = [{"prompt": f"{n}+{n}", "response": n + n, "message": "ok"} for n in (1, 2)]

    assert [text for _, text in said(data)] == ["1+1", "2", "2+2", "4"]


def test_a_quoted_reply_stays_in_its_message():
    assert said({1: ["User: which?\nModel: T480"]}) == [("user", "which?\nModel: T480")]
    assert said({1: ["User: see\nBot: no"]}, shape="messages") == [("user", "see\nBot: no")]
    assert said({1: ["User: see\nBot: no", "Bot: Yes"]})[0] == ("user", "see\nBot: no")


def test_a_telegram_update_keeps_its_sender_chat_time_and_id():
    message = {"message_id": 5, "from": {"id": 7, "first_name": "Ada"}, "chat": {"id": -8}}
    update = {"update_id": 1, "message": message | {"date": 1_772_366_400, "text": "hi"}}
    (entry,) = entries([update], assistant=False)

    assert (entry.channel, entry.author, entry.author_id) == ("-8", "Ada", "7")
    assert (entry.message_id, entry.at.year, entry.body.text) == ("5", 2026, "hi")


def test_geminis_parts_do_not_run_together_and_its_thoughts_are_set_aside():
    thought = {"text": "Hm.", "thought": True}
    ask, answer = entries(
        [
            {"role": "user", "parts": ["one", "two ", "", "three"]},
            {"role": "model", "parts": [thought, {"text": "Hello!"}]},
        ]
    )

    assert ask.body.text == "one\ntwo three"
    assert (answer.body.text, answer.metadata) == ("Hello!", {"thoughts": ["Hm."]})


@pytest.mark.parametrize("field", ["content", "mood"])
def test_a_number_too_long_to_write_is_refused(field):
    with pytest.raises(InvalidInputError, match="too long"):
        entries([ASK | {field: 10**5000}])
