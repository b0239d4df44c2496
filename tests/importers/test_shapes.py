"""Shapes that bots keep their history in, read with no database."""

import pickle
import pprint
from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from store.errors import InvalidInputError
from store.importers.opening import read_data, read_target
from store.importers.options import Options
from store.importers.targets import ImportPath

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
HI = [("user", "hi"), ("assistant", "Hello!")]
RECORDS = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "Hello!"}]
Pair = namedtuple("Pair", "user_msg bot_msg")


@dataclass
class Said:
    role: str
    text: str


def entries(data, **options):
    return list(read_data(data, Options(**options)).entries)


def said(data, **options):
    return [(entry.body.role, entry.body.text) for entry in entries(data, **options)]


@pytest.fixture
def from_file(tmp_path):
    def read(name, content, encoding=None, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_target(ImportPath.of(path), Options(**options), encoding).entries)

    return read


@pytest.mark.parametrize(
    "conversation",
    [
        deque([("hi", "Hello!")]),
        [Pair("hi", "Hello!")],
        [("hi", "Hello!", NOON)],
        [(1772366400.5, "hi", "Hello!")],
        [("hi", None), (None, "Hello!")],
        [("User", "hi"), ("Bot", "Hello!")],
        [("hi", "user"), ("Hello!", "model")],
        [("user", "Ada", "hi"), ("assistant", "Pip", "Hello!")],
        [("Ada", "hi"), ("assistant", "Hello!")],
        [("Ada", "hi", False, NOON), ("Pip", "Hello!", True, NOON)],
        [("hi", False), ("Hello!", True)],
        [("Ada", "hi", 0), ("Pip", "Hello!", 1)],
        [{"User": "hi", "Bot": "Hello!"}],
        [{"user": "hi"}, {"assistant": "Hello!"}],
        [{"user": "hi", "time": "2026-03-01"}, {"bot": "Hello!", "time": "2026-03-01"}],
        [{"user_message": "hi", "bot_response": "Hello!", "model": "gpt-4o"}],
        [{"input": "hi", "output": "Hello!"}],
        [{"user": "Ada", "message": "hi", "response": "Hello!"}],
        [{"username": "Ada", "message": "hi", "bot": "Hello!"}],
        [{"user": {"content": "hi"}, "assistant": {"content": "Hello!"}}],
        [{"from": "human", "value": "hi"}, {"from": "gpt", "value": "Hello!"}],
        [
            {"type": "human", "data": {"content": "hi"}},
            {"type": "ai", "data": {"content": "Hello!"}},
        ],
        [{"user": "Ada", "text": "hi", "bot": False}, {"user": "P", "text": "Hello!", "bot": True}],
        [{"name": "Ada", "text": "hi", "bot": False}, {"name": "P", "text": "Hello!", "bot": True}],
        [{"is_user": True, "mes": "hi"}, {"is_user": False, "mes": "Hello!"}],
        [{"role": "user", "content": "hi"}, {"role": "ai", "content": "Hello!", "model": "gpt"}],
        [Said("user", "hi"), Said("assistant", "Hello!")],
        ["User: hi", "AI: Hello!"],
        [record | {"reply": 7} for record in RECORDS],
        ("hi", "Hello!"),
        {"0": RECORDS[0], "1": RECORDS[1]},
        {"prompts": ["hi"], "replies": ["Hello!"]},
        {"chat_history": RECORDS, "name": "Ada", "prompt": "Be kind.", "facts": ["likes tea"]},
        {"prompt": "hi", "reply": "Hello!"},
    ],
    ids=str,
)
def test_the_same_exchange_is_found_in_every_shape(conversation):
    assert said({42: conversation}) == HI
    assert {entry.channel for entry in entries({42: conversation})} == {"42"}


@pytest.mark.parametrize(
    "pairs",
    [
        [("q1", "a1"), ("q2", "a2")],
        [("Hello", "Hi"), ("Thanks", "Welcome")],
        [("hi", "Hello"), ("hi", "Hey"), ("ok", "Good"), ("ok", "Fine")],
        [("ok", "ok"), ("ok", "ok")],
        [("What is AI?", "A field."), ("you", "Me?"), ("why", "Because."), ("so", "So.")],
        [("2+2", "4"), ("3+3", "6")],
    ],
    ids=str,
)
def test_short_prompts_are_not_taken_for_names(pairs):
    assert [text for _, text in said({1: pairs})] == [text for pair in pairs for text in pair]


@pytest.mark.parametrize(
    ("conversation", "named", "options"),
    [
        ([("Ada", "hi"), ("Pip", "Hello!")], "--assistant", {"assistant": "pip"}),
        ([("user", "hi"), ("Pip", "Hello!")], "--assistant", {"assistant": "Pip"}),
        (["Ada: hi", "Pip: Hello!"], "--assistant", {"assistant": "Pip"}),
        (["Ada: hi", "Claude: Hello!"], "--assistant", {"assistant": "Claude"}),
        ([("hi", True), ("Hello!", False)], "--field is_user=2", {"fields": {"is_user": "2"}}),
        (["hi", "Hello!"], "--shape alternating", {"shape": "alternating"}),
        ([{"user": "hi", "pip": "Hello!"}], "--field", {"fields": {"reply": "pip"}}),
        ([{"f": "hi", "r": "Hello!"}], "--field", {"fields": {"prompt": "f", "reply": "r"}}),
        ([("hi", "Hello!", "so?")], "--field", {"fields": {"prompt": "1", "reply": "2"}}),
        (
            [{"text": "hi", "w": "user"}, {"text": "Hello!", "w": "bot"}],
            "--field role",
            {"fields": {"role": "w"}},
        ),
        (
            [("Clyde", "hi", True), ("Pip", "Hello!", True)],
            "Several speakers",
            {"assistant": "Pip"},
        ),
    ],
    ids=str,
)
def test_a_doubt_names_the_option_that_settles_it(conversation, named, options):
    with pytest.raises(InvalidInputError, match=named):
        said({1: conversation})
    assert said({1: conversation}, **options) == HI


@pytest.mark.parametrize(
    "options",
    [{"assistant": "Pipp"}, {"assistant": "Pip", "fields": {"time": "wen"}}, {"shape": "pair"}],
)
def test_a_mistyped_option_is_refused(options):
    with pytest.raises(InvalidInputError):
        said({1: [{"name": "Ada", "text": "hi"}, {"name": "Pip", "text": "Hello!"}]}, **options)


@pytest.mark.parametrize(
    ("data", "channels"),
    [
        ({"user_histories": {7: RECORDS}, "version": 2}, ["7"]),
        (
            {"dm_history": {7: RECORDS}, "room_history": {7: RECORDS}},
            ["dm_history/7", "room_history/7"],
        ),
        ({90001: {70001: RECORDS}, 90002: {70001: RECORDS}}, ["90001/70001", "90002/70001"]),
        ({(1, 2): RECORDS}, ["1/2"]),
        ({"chat": RECORDS}, ["chat"]),
        ({"messages": RECORDS}, ["imported"]),
        ([{"user_id": 7, "history": RECORDS}], ["7"]),
        ([["7", RECORDS], ["8", RECORDS]], ["7", "8"]),
        ([RECORDS, RECORDS], ["imported/1", "imported/2"]),
        ([record | {"user_id": n} for n in (7, 8) for record in RECORDS], ["7", "8"]),
        ([record | {"user_id": n} for n, record in enumerate(RECORDS)], ["imported"]),
        ({"70001": ("hi", "Hello!", NOON), "70002": ("hi", "Hello!", NOON)}, ["70001", "70002"]),
    ],
    ids=str,
)
def test_channels_are_named_by_their_keys(data, channels):
    assert [entry.channel for entry in entries(data)] == [c for c in channels for _ in HI]


def test_unknown_fields_are_kept_as_metadata():
    (entry,) = entries({1: [{"role": "user", "content": "hi", "mood": {"tea"}, "id": 3}]})

    assert entry.metadata == {"mood": ["tea"], "id": 3}


def test_a_stray_item_is_refused_with_its_place_and_not_its_text():
    with pytest.raises(InvalidInputError, match=r"\['7'\]\[2\]") as caught:
        entries({7: [*RECORDS, "secret"]})
    assert "secret" not in str(caught.value)


def test_data_that_holds_itself_is_refused():
    data = {}
    data["again"] = data
    with pytest.raises(InvalidInputError, match="holds itself"):
        entries(data)


def test_sdk_objects_keep_their_tool_calls():
    from anthropic.types import TextBlock, ToolUseBlock
    from openai.types.chat import ChatCompletionMessage

    call = {"id": "c1", "type": "function", "function": {"name": "sky", "arguments": "{}"}}
    blocks = [
        TextBlock(type="text", text="Looking."),
        ToolUseBlock(type="tool_use", id="t1", name="sea", input={}),
    ]
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "calm"}
    found = entries(
        {
            1: [ChatCompletionMessage(role="assistant", content=None, tool_calls=[call])],
            2: [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}],
        }
    )

    assert [[call[:2] for call in e.body.calls] for e in found] == [
        [("c1", "sky")],
        [("t1", "sea")],
        [],
    ]
    assert [result[:2] for result in found[2].body.results] == [("t1", False)]


def timed(*times, **options):
    return [e.at for e in entries([RECORDS[0] | {"time": time} for time in times], **options)]


@pytest.mark.parametrize(
    "time",
    [
        1772366400,
        "1772366400000",
        "46082,5",
        "2026-03-01 12:00",
        "2026/03/01 12:00:00 UTC",
        "01-Mar-26 12:00 PM",
        "March 1, 2026 7:00 AM -0500",
        "Sun Mar 01 2026 13:00:00 GMT+0100 (Central European Standard Time)",
    ],
)
def test_times_are_read_however_they_are_spelled(time):
    assert timed(time) == [NOON]


def test_one_telling_date_settles_the_order_for_all():
    assert timed("01/03/2026 12:00", "13/03/2026")[0] == NOON
    assert timed("3/1/2026 12:00", "3/13/2026")[0] == NOON
    assert timed("01.03.26 13:00", date_order="dmy", timezone="Europe/Berlin") == [NOON]


@pytest.mark.parametrize(
    ("times", "named"),
    [
        (["01/03/2026"], "--date-order"),
        (["26-03-01"], "--date-order"),
        (["13/03/2026", "03/13/2026"], "--date-order"),
        (["12:00"], "--field time"),
        (["2026-13-01 12:00"], "--field time"),
        ([0.53], "--field time"),
        (["2026-03-01 12:00 CST"], "--timezone"),
    ],
)
def test_no_time_is_guessed(times, named):
    with pytest.raises(InvalidInputError, match=named):
        timed(*times)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickles_of_containers_and_dates_are_read(from_file, protocol):
    at = NOON.astimezone(ZoneInfo("Asia/Tokyo"))
    data = defaultdict(list, {1: deque([OrderedDict(RECORDS[0], time=at)])})
    (entry,) = from_file("saved.dat", pickle.dumps(data, protocol))

    assert (entry.body.text, entry.at) == ("hi", NOON)


def test_nothing_in_a_file_is_run(from_file, tmp_path):
    made = tmp_path / "made"

    class Maker:
        def __reduce__(self):
            return made.mkdir, ()

    for content in (pickle.dumps({1: [Maker()]}), f"{{1: [open({str(made)!r}, 'w')]}}"):
        with pytest.raises(InvalidInputError, match="import_legacy"):
            from_file("saved", content)
    assert not made.exists()


def test_a_pickle_that_unfolds_without_end_is_refused(from_file):
    data = [("hi", "Hello!")]
    for _ in range(60):
        data = [data, data]
    with pytest.raises(InvalidInputError, match="repeats its own parts"):
        from_file("saved.pkl", pickle.dumps(data))


@pytest.mark.parametrize("show", [repr, pprint.pformat, lambda data: f"history = {data}\n"])
def test_printed_python_is_read(from_file, show):
    text = "it's a <class 'list'> " * 9
    data = defaultdict(lambda: deque(maxlen=5), {-1: deque([(text, "Hello!", NOON)], maxlen=5)})
    prompt, _ = from_file("printed.txt", show(data))

    assert (prompt.channel, prompt.body.text, prompt.at) == ("-1", text, NOON)


def test_a_space_after_each_comma_is_no_part_of_the_text(from_file):
    found = from_file("log.csv", 'role, text\nUser., hi\nBot, "Hello, you"\n')

    assert [entry.body[:2] for entry in found] == [("user", "hi"), ("assistant", "Hello, you")]


def test_a_key_that_json_holds_twice_loses_nothing(from_file):
    found = from_file("h.json", '{"1": [["hi", "Hello!"]], "1": [["bye", "Bye!"]]}')

    assert [entry.body.text for entry in found] == ["hi", "Hello!", "bye", "Bye!"]


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("a.json", '{"1": [["hi",\n "Hel', "line 2"),
        ("a.json", '{"volume": 3}', "No conversation"),
        ("a.json", "[" * 100_000, "too deeply"),
        ("a.json", " ", "empty"),
        ("a.jsonl", '{"role": "user", "content": "hi"}\n\n{"role"', "line 3"),
        ("a.jsonl", '{"role": "user", "content": "hi"}\n{"role": "user", "said": "x"}', "line 2"),
        ("a.csv", "question,answer\nhi,Hello, you\n", "line 2.*3 cells"),
        ("a.csv", 'question,answer\nhi,"Hello\nbye,Bye\n', "line 2.*quote"),
        ("a.csv", "user id,question,answer\n8.1E+17,hi,Hello\n", "lost digits"),
        ("a.csv", "hi,Hello\n", "No header"),
        ("a.pkl", pickle.dumps(RECORDS)[:-5], "cut short"),
        ("a.pkl", pickle.dumps(RECORDS) * 2, "several pickles"),
        ("a.json", '{"guild": {}, "channel": {"id": 1}, "messages": [{}]}', r"\[0\].*'author'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_file_is_refused_with_its_cause(from_file, name, content, named):
    with pytest.raises(InvalidInputError, match=named):
        from_file(name, content)


def test_real_logs_are_read_whole(shared_data):
    path = shared_data / "chat" / "tau_airline_gpt4o.jsonl"
    found = list(read_target(ImportPath.of(path), Options()).entries)

    assert len({entry.channel for entry in found}) == 50
    assert sum(len(e.body.calls) for e in found) == sum(len(e.body.results) for e in found) > 0


@pytest.mark.parametrize("pairs", [1, 20])
def test_pairs_and_role_tuples_in_one_dict_are_each_read_as_what_they_are(pairs):
    assert said({1: [("hi", "Hello!")] * pairs, 2: HI}) == HI * (pairs + 1)


def test_a_prompt_that_is_a_roles_name_does_not_turn_the_others_into_speakers():
    data = {1: [("hi", "Hello!"), ("bot", "Yes?"), ("how are you", "Fine")]}
    with pytest.raises(InvalidInputError, match="--shape pairs"):
        said(data)
    assert said(data, shape="pairs")[2] == ("user", "bot")


@pytest.mark.parametrize("key", [1, 42])
@pytest.mark.parametrize("history", [RECORDS, [("hi", "Hello!")]])
@pytest.mark.parametrize(
    "settings", [{"prompt": "Be kind.", "model": "m"}, {"name": "Ada", "message": "the last"}]
)
def test_settings_beside_a_history_are_no_message(key, history, settings):
    assert said({key: settings | {"history": history}}) == HI


def test_bytes_are_refused_and_not_lost():
    with pytest.raises(InvalidInputError, match="bytes"):
        said([{"role": "user", "content": b"hi"}])


def test_an_unknown_role_that_is_read_as_a_person_is_reported():
    reading = read_data([*RECORDS, {"role": "observation", "content": "42"}], Options())
    list(reading.entries)
    assert "Read as people: 'observation'." in reading.notes


@pytest.mark.parametrize(
    ("role", "prompt"), [("developer", "Be brief.\n\nRhyme."), ("system", "Rhyme.")]
)
@pytest.mark.parametrize("form", [{}, {"type": "message"}])
def test_a_developer_message_adds_to_the_system_prompt_before_it(read, role, prompt, form):
    prompts = [{"role": "system", "content": "Be brief."}, {"role": role, "content": "Rhyme."}]
    found = read([record | form for record in prompts + RECORDS])
    assert found.said == [("system", "Be brief."), ("system", prompt), *HI]
