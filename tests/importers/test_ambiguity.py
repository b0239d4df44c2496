"""Home-made data that is easy to misread: it is read rightly, or the error names the option."""

import json
import time

import pytest

from store.errors import InvalidInputError

ASKED = {"role": "user", "content": "Is the ferry running?"}
ANSWERED = {"role": "assistant", "content": "Yes."}
EXCHANGE = [("user", "Is the ferry running?"), ("assistant", "Yes.")]
QUESTION = ASKED["content"]


@pytest.mark.parametrize(
    "tuples",
    [
        [("ada", "is the ferry running"), ("lin", "yes at six")],
        [("ada", "is the ferry running")],
        [("ada", "Is it late?"), ("lin", "No."), ("bo_2", "Good.")],
        [("ada lovelace", "is it on"), ("lin", "yes"), ("bo", "see you")],
        [("zoë", "is it on"), ("иван", "да")],
        [("ada99", "Is it on"), ("lin", "Yes")],
    ],
)
def test_names_in_lower_case_that_never_come_back_are_no_prompts(read, tuples):
    with pytest.raises(InvalidInputError, match=r"\(name, text\).*--assistant.*--shape pairs"):
        read(tuples)
    people = read(tuples, assistant=False)

    assert [(entry.author, entry.body.text) for entry in people.entries] == tuples
    assert len(read(tuples, shape="pairs").entries) == 2 * len(tuples)


@pytest.mark.parametrize(
    "pairs",
    [
        [("hi", "Hello!"), ("joke", "Knock knock.")],
        [("hi", "hello")],
        [("a", "b")],
        [("start", "Hello! How can I help?"), ("weather", "Sunny.")],
        [("weather", "It is sunny.")],
        [("weather today", "It is sunny."), ("capital france", "Paris.")],
        [("Capital of France?", "Paris"), ("Capital of Italy?", "Rome")],
    ],
)
def test_short_prompts_and_replies_are_still_pairs(read, pairs):
    assert read(pairs).texts == [text for pair in pairs for text in pair]


@pytest.mark.parametrize(
    ("data", "advice", "fields", "said"),
    [
        (
            [(QUESTION, "Ada"), ("Yes.", "Pip"), ("Thanks a lot", "Ada")],
            "--field text=1 --field author=2",
            {"text": "1", "author": "2"},
            [*EXCHANGE, ("user", "Thanks a lot")],
        ),
        (
            [{"user": QUESTION, "bot": "{'input': 'Is it?', 'output': 'Yes.'}"}],
            "--field reply=bot.output",
            {"reply": "bot.output"},
            EXCHANGE,
        ),
        (
            [{"user": QUESTION, "bot": {"answer": "Yes.", "sources": [1]}}],
            r"data, not words \(it has: answer, sources\)",
            {"reply": "bot.answer"},
            EXCHANGE,
        ),
        (
            [ASKED | {"reply_message": "Yes."}],
            "--field reply=reply_message",
            {"reply": "reply_message"},
            EXCHANGE,
        ),
        (
            [{"user": True, "text": QUESTION}, {"user": False, "text": "Yes."}],
            "--field is_user=NAME",
            {"is_user": "user"},
            EXCHANGE,
        ),
        (
            [ASKED | {"children": [ANSWERED]}],
            "further messages inside its field 'children'",
            {"text": "content"},
            EXCHANGE[:1],
        ),
        (
            [ASKED | {"id": 1}, ANSWERED | {"parent": 1}, ANSWERED | {"parent": 1}],
            "--field reply_to=parent",
            {"reply_to": "parent"},
            [*EXCHANGE, EXCHANGE[1]],
        ),
    ],
)
def test_the_option_that_an_error_names_settles_it(read, data, advice, fields, said):
    with pytest.raises(InvalidInputError, match=advice):
        read(data)
    assert read(data, fields=fields, assistant="Pip").said == said


@pytest.mark.parametrize(
    "saved",
    [
        "content='Yes.' additional_kwargs={} response_metadata={}",
        "ChatCompletionMessage(content='Yes.', role='assistant', function_call=None)",
        "[TextBlock(citations=None, text='Yes.', type='text')]",
        "model='llama3' done=True message=Message(role='assistant', content=\"Yes.\", images=None)",
    ],
)
def test_a_reply_that_was_saved_as_a_repr_gives_its_words(read, saved):
    assert read([[QUESTION, saved]]).said == EXCHANGE
    assert read([ANSWERED, ASKED | {"content": saved}]).texts == ["Yes.", saved]  # pasted


def test_answers_that_were_logged_as_the_systems_are_asked_about(read):
    log = [{"role": "system", "content": "Be kind."}, *[ASKED, ANSWERED | {"role": "system"}] * 2]
    with pytest.raises(InvalidInputError, match="--assistant system"):
        read(log)
    assert read(log, assistant="system").said == [("system", "Be kind."), *EXCHANGE * 2]


def test_short_conversations_of_bare_strings_are_not_taken_for_tuples(read):
    corpus = [[QUESTION, "Yes.", "Is it late?", "No."], [QUESTION, "Yes."]]
    with pytest.raises(InvalidInputError, match="--shape alternating"):
        read(corpus)
    assert read(corpus, shape="alternating").channels == ["saved/1", "saved/2"]


def test_json_that_a_model_answered_in_stays_as_it_is(read):
    assert read([[QUESTION, '{"running": true}']]).texts[1] == '{"running": true}'


@pytest.mark.parametrize("labels", [["boats", "times"], [["python", "rust"]], ["calm: yes"]])
def test_labels_beside_a_conversation_are_reported_and_not_read(read, labels):
    found = read({"ada": {"traits": labels, "messages": [ASKED, ANSWERED]}})
    assert (found.said, found.skipped) == (EXCHANGE, {"not a conversation: traits": 1})


def test_a_guilds_channel_may_be_called_like_a_list_of_labels(read):
    assert read({"900001": {"notes": [[QUESTION, "Yes."]]}}).said == EXCHANGE


def test_messages_that_each_have_a_wrapper_are_one_conversation(read):
    found = read([{"turn": ASKED, "liked": None}, {"turn": ANSWERED, "liked": True}])
    assert (found.said, found.channels) == (EXCHANGE, ["saved"])


def test_a_wrapper_may_have_tools_beside_its_message(read):
    tools = [{"name": "timetable", "parameters": {"type": "object"}}]
    found = read([{"turn": ASKED, "offered": tools}, {"turn": ANSWERED, "offered": None}])

    assert (found.said, found.channels) == (EXCHANGE, ["saved"])
    assert found.entries[0].metadata == {"offered": tools}


@pytest.mark.parametrize("turns", [[ASKED, ANSWERED], [[QUESTION, "Yes."]]])
def test_a_last_message_beside_its_conversation_is_no_wrapped_message(read, turns):
    assert read([{"last": ANSWERED, "messages": turns}]).said == EXCHANGE


def rows_by_person(field):
    return [
        {field: person, "sender": sender, "message": text}
        for person in ("ada", "lin")
        for sender, text in (("user", QUESTION), ("bot", "Yes."))
    ]


def test_a_sender_that_is_a_role_counts_beside_a_persons_name(read):
    found = read(rows_by_person("username"))
    assert (found.said, found.channels) == (EXCHANGE * 2, ["ada", "lin"])


def test_peoples_own_chats_are_not_merged_unasked(read):
    rows = rows_by_person("user")
    with pytest.raises(InvalidInputError, match="--field channel=user"):
        read(rows)

    assert read(rows, fields={"channel": "user"}).channels == ["ada", "lin"]
    assert read(rows, fields={"channel": ""}).channels == ["saved"]
    assert read(rows[:2]).channels == ["saved"]


@pytest.mark.parametrize(
    "times", [[1_600_000_000], [1_700_000_000] * 2, [1_700_000_000, 1_710_000_000, 1_690_000_000]]
)
def test_the_times_of_a_few_exchanges_need_not_be_close(read, times):
    found = read({str(person): [(QUESTION, "Yes.", at)] for person, at in enumerate(times, 1)})

    assert [entry.at.timestamp() for entry in found.entries[::2]] == times
    assert "--field author_id=3" in found.notes


@pytest.mark.parametrize(
    "ids", [[1_700_000_000] * 3, [1_500_000_000], [1_500_000_000, 1_700_000_000]]
)
def test_a_telegram_id_is_not_taken_for_a_time(read, ids):
    with pytest.raises(InvalidInputError, match="--field author_id=1"):
        read([(id, QUESTION, "Yes.") for id in ids])


def test_a_conversation_that_was_logged_again_as_it_grew_is_read_once(read):
    copies = [[ASKED, ANSWERED], [ASKED, ANSWERED, ASKED], [ASKED, ANSWERED]]
    found = read("\n".join(json.dumps({"chat_id": 7, "messages": c}) for c in copies), "a.jsonl")

    assert found.said == [*EXCHANGE, EXCHANGE[0], *EXCHANGE]
    assert found.skipped["repeats, where a conversation was saved again as it grew"] == 2


def test_mongodbs_and_firestores_ids_and_times_are_unwrapped(read):
    found = read(
        [
            ASKED | {"chatId": {"$oid": "a1"}, "createdAt": {"$date": "2026-03-01T09:00:00Z"}},
            ANSWERED | {"chatId": "a1", "createdAt": {"_seconds": 1_772_355_660}},
        ]
    )
    assert (found.channels, found.times) == (["a1"], ["2026-03-01 09:00", "2026-03-01 09:01"])


def test_a_table_with_no_header_has_its_columns_numbered(read):
    rows = f"2026-03-01 09:00;{QUESTION};Yes.\n"
    with pytest.raises(InvalidInputError, match="number the columns"):
        read(rows, "log.csv")
    found = read(rows, "log.csv", fields={"time": "1", "prompt": "2", "reply": "3"})

    assert (found.said, found.times[0]) == (EXCHANGE, "2026-03-01 09:00")


@pytest.mark.parametrize(
    "pairs",
    [
        [("weather", "Sunny."), ("joke", "Knock knock.")],
        [("weather", "It is sunny"), ("time", "12:30"), ("news", "Which topic?")],
        [("foo", "bar"), ("baz", "qux")],
        [("msg1", "reply1"), ("msg2", "reply2")],
        [("weather", "sunny"), ("tell joke", "no"), ("news", "none today")],
        [("hii", "Hello! How can I help?"), ("fees", "They are 500.")],
        [("weather", "Which city?"), ("london", "Rainy.")],
        [("mp3", "An audio format."), ("python", "A language.")],
        [("msg1", "reply to msg1"), ("msg2", "reply to msg2")],
        [("docker", "docker runs containers")],
    ],
)
def test_prompts_that_are_all_single_words_are_pairs_with_a_note(read, pairs):
    found = read({"810000000000000101": pairs})

    assert found.texts == [text for pair in pairs for text in pair]
    assert "may be names were read as prompts" in found.notes
    assert read({"810000000000000101": pairs}, assistant="Pip").said == found.said
    assert [entry.author for entry in read(pairs, assistant=False).entries] == list(dict(pairs))


@pytest.mark.parametrize(
    "pairs",
    [
        [("Is 2 even?", "Certainly"), ("Is 3 even?", "Never"), ("Is 4 even?", "Certainly")],
        [("I love it, truly", "positive"), ("No, awful", "negative"), ("Wow!", "positive")],
    ],
)
def test_answers_of_one_word_that_come_back_are_no_names(read, pairs):
    assert read(pairs).texts == [text for pair in pairs for text in pair]


def test_a_number_that_stays_is_a_time_if_it_is_of_these_days(read):
    now = int(time.time())
    found = read([(now, QUESTION, "Yes.")] * 3)

    assert {entry.at.timestamp() for entry in found.entries} == {now}


def test_a_number_behind_what_was_said_is_a_time(read):
    found = read([("Ada", QUESTION, 1_600_000_000, False), ("Pip", "Yes.", 1_600_000_000, True)])

    assert (found.said, found.times[0]) == (EXCHANGE, "2020-09-13 12:26")


@pytest.mark.parametrize("status", ["", "Success"])
def test_a_servers_status_around_the_messages_is_no_message(read, status):
    found = read({"code": 0, "msg": status, "data": {"chat": {"messages": [ASKED, ANSWERED]}}})

    assert found.said == EXCHANGE


@pytest.mark.parametrize(
    "reply",
    [
        {"content": None, "text": "Yes."},
        {"content": [], "text": "Yes."},
        {"content": [{"text": "Yes."}, {"text": None, "function_call": None}]},
        {"content": [{"type": "think", "text": "Hm."}, {"type": "text", "text": "Yes."}]},
        {"content": [{"type": "think", "think": "Hm."}, {"type": "text", "text": "Yes."}]},
        {"content": [{"type": "text", "text": {"value": "Yes.", "annotations": []}}]},
        {"content": str(ANSWERED)},
        {"content": json.dumps({"model": "llama3", "message": ANSWERED})},
        {"content": json.dumps({"choices": [{"message": ANSWERED}]})},
    ],
    ids=str,
)
def test_a_replys_words_are_found_and_nothing_else(read, reply):
    assert read([ASKED, ANSWERED | reply]).said == EXCHANGE


def test_streamlits_two_lists_are_pairs(read):
    assert read({"generated": ["Yes."], "past": [QUESTION]}).said == EXCHANGE


def test_a_reply_that_was_logged_beside_its_request_ends_the_conversation(read):
    calls = [
        {"session_id": "s", "messages": [ASKED], "response": "Yes."},
        {"session_id": "s", "messages": [ASKED, ANSWERED, ASKED], "response": "Still."},
    ]
    found = read("\n".join(map(json.dumps, calls)), "calls.jsonl")

    assert found.said == [*EXCHANGE, ("user", QUESTION), ("assistant", "Still.")]
    assert read({"messages": [ASKED, ANSWERED], "response": "Yes."}).said == EXCHANGE


@pytest.mark.parametrize("field", ["conv_id", "chat_session_uuid", "groupId", "phone_number"])
def test_conversations_under_an_uncommon_key_are_not_merged_unasked(read, field):
    rows = [message | {field: key} for key in "ab" for message in (ASKED, ANSWERED)]
    with pytest.raises(InvalidInputError, match=f"--field channel={field}"):
        read(rows)

    assert read(rows, fields={"channel": field}).channels == ["a", "b"]
    assert read(rows, fields={"channel": ""}).channels == ["saved"]
    assert read(rows[:2]).channels == ["saved"]
    assert read([row | {field: n} for n, row in enumerate(rows)]).channels == ["saved"]


@pytest.mark.parametrize(("field", "name"), [("model", "llama3:8b"), ("assistant", "Pip")])
def test_the_bots_name_is_not_taken_for_its_answer(read, field, name):
    log = [{"user_input": QUESTION, field: name, "generated": "Yes."}]
    with pytest.raises(InvalidInputError, match="--field reply=generated"):
        read(log)

    assert read(log, fields={"reply": "generated"}).said == EXCHANGE
    assert read([*log, log[0] | {field: "At six."}]).texts[1::2] == [name, "At six."]


def test_the_name_of_the_bot_that_people_wrote_to_is_no_answer(read):
    log = [{"user": "ada", "ai": "Pip", "message": text} for text in (QUESTION, "Anyone?")]
    with pytest.raises(InvalidInputError, match="--shape messages"):
        read(log)

    assert read(log, shape="messages", assistant=False).texts == [QUESTION, "Anyone?"]


def test_a_reply_may_have_a_row_and_a_column_of_its_own(read):
    rows = f"role,message,response\nuser,{QUESTION},\nassistant,,Yes.\n"
    assert read(rows, "log.csv").said == EXCHANGE


def test_a_column_that_is_called_data_may_have_more_than_words(read):
    rows = f"role;message_data\nuser;{ {'text': QUESTION, 'client': 'web'} }\nbot;Yes.\n"
    found = read(rows, "log.csv")

    assert (found.said, found.entries[0].metadata) == (EXCHANGE, {"client": "web"})


def test_times_under_an_unknown_name_are_pointed_out(read):
    rows = [ASKED | {"logged_on": "2026-03-01 09:00", "telegram_id": 1_700_000_000}]

    assert read(rows).notes.count("--field time=") == 1
    assert "--field time=logged_on" in read(rows).notes
    assert read(rows, fields={"time": "logged_on"}).times == ["2026-03-01 09:00"]


@pytest.mark.parametrize(
    "written",
    [
        "2026-03-14 09-10",
        "2026-03-14 09.10",
        "2026-03-14_09-10-05",
        "2026-03-14-09-10-05",
        "14.03.2026 9.10.05",
        "2026-03-14T09:10:05.1+00:00Z",
        "2026-03-14 10:10:05.123456789 +0100 CET",
        "2026-03-14T10:10:05+01:00[Europe/Berlin]",
    ],
)
def test_a_time_may_lack_colons_or_name_its_zone_twice(read, written):
    assert read([ASKED | {"time": written}]).times == ["2026-03-14 09:10"]


def test_a_greeting_in_another_script_is_no_name(read):
    pairs = [("你好", "你好！"), ("你好", "有什么事？")]
    assert read(pairs).texts == [text for pair in pairs for text in pair]


def test_a_bots_answers_may_all_be_single_words(read):
    beside_persona = [{"system": "Be brief.", "user": "Capital of France?", "assistant": "Paris"}]
    orders = [{"message": f"Order {n}, please", "bot": said} for n, said in enumerate(["Done"] * 2)]

    assert read(beside_persona).texts[1] == "Paris"
    assert len(read([*orders, {"message": "Stop it", "bot": "Cancelled"}]).entries) == 6


def test_a_table_of_one_column_is_told_what_it_lacks(read):
    with pytest.raises(InvalidInputError, match="needs a column for the speaker"):
        read('Conversation\n"User:When?"\n"Bot:Soon.\nAt six, or seven."\n', "log.csv")
