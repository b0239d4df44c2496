import copy
import itertools
import json
import pickle
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage

from store import InvalidInputError, LegacyHistory
from tests.support import rules

PIXEL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGA"
    "hKmMIQAAAABJRU5ErkJggg=="
)
CALL = {"id": "k1", "type": "function", "function": {"name": "tides", "arguments": "{}"}}
SYSTEM = {"role": "system", "content": "Be brief."}
ASKS = {"role": "assistant", "content": None, "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "k1", "content": "6"}
PHOTO = {
    "role": "user",
    "content": [
        {"type": "text", "text": "Where?"},
        {"type": "image_url", "image_url": {"url": PIXEL}},
    ],
}
KINDS = [
    *(SYSTEM, ASKS, RESULT, PHOTO),
    {"role": "user", "content": "yes"},
    {"role": "assistant", "content": "yes"},
    {"role": "assistant", "content": ""},
    {"role": "assistant", "content": None},
    {"role": "developer", "content": "No jokes."},
    {"role": "user", "content": "Hi", "name": "ada", "time": 1772357400.5},
]


def user(text):
    return {"role": "user", "content": text}


def log(history, key):
    return [message.text for message in history.store.messages(key)]


@pytest.fixture
def start(url, sync):
    """Gives the history as a new process would find it."""
    made = []

    def new(bot="default"):
        made.append(LegacyHistory(url, bot=bot, shape="messages"))
        return made[-1]

    yield new
    for history in made:
        history.store.close()


@pytest.fixture
def history(start):
    return start()


CHANGES = [
    "h[k].append(m)",
    "h[k].extend([m, dict(m)])",
    "h[k] += [m]",
    "h[k] = h[k] + [m]",
    "h[k].insert(0, m)",
    "h[k].insert(n, m)",
    "h[k].pop(n)",
    "h[k].insert(0, h[k].pop(n))",
    "h[k].remove(m)",
    "h[k] = h[k][n:]",
    "h[k] = h[k][:1] + h[k][1:][-2:]",
    "h[k] = [m, *copy.deepcopy(h[k][n:])]",
    "h[k][:] = [each for each in h[k] if each['role'] != m['role']]",
    "h[k][n] = m",
    "h[k][0]['content'] = f'Changed {n}'",
    "h[k][n]['content'] += [{'type': 'text', 'text': 'More'}]",
    "h[k].reverse()",
    "del h[k][1:n]",
    "h[k].clear()",
    "h[k]; del h[k]",
    "h[k] = [m]",
    "h.setdefault(k, []).append(m)",
    "h['a'] = copy.deepcopy(h.pop('b', []))",
    "held = h[k]; h[k].append(m); held.pop(n)",
    "held = h[k]; h[k] = []; h[k].extend(held[n:])",
]


def test_it_stays_equal_to_a_real_defaultdict_across_restarts(start):
    change = st.tuples(
        st.sampled_from(CHANGES[:4] * 2 + CHANGES + ["restart"] * 3),
        st.sampled_from("aab"),
        st.sampled_from(KINDS),
        st.integers(-3, 3),
    )
    bots = itertools.count()

    def outcome(code, h, k, m, n):
        try:
            exec(code, {"h": h, "k": k, "m": copy.deepcopy(m), "n": n, "copy": copy})
        except (IndexError, TypeError, ValueError) as error:
            return type(error)

    @settings(max_examples=12)
    @given(st.lists(change, min_size=12, max_size=20))
    def check(changes):
        bot = next(bots)
        ours, real = start(bot), defaultdict(list)
        for code, *values in changes:
            if code == "restart":
                ours, real = start(bot), defaultdict(list, {k: v for k, v in real.items() if v})
            else:
                assert outcome(code, ours, *values) == outcome(code, real, *values)
            assert sorted(ours) == sorted(real)
            assert json.dumps([ours[k] for k in real]) == json.dumps(list(real.values()))
        assert dict(start(bot)) == {key: value for key, value in real.items() if value}

    check()


@pytest.mark.parametrize(
    "trim",
    [
        "h[1] = h[1][:1] + h[1][1:][-3:]",
        "h[1] = [dict(SYSTEM)] + json.loads(json.dumps(h[1][1:][-3:]))",
        "del h[1][1:-3]",
        "while len(h[1]) > 4: h[1].pop(1)",
        "first = h[1].pop(0); h[1] = h[1][-3:]; h[1].insert(0, first)",
        "kept = h[1][:1] + h[1][1:][-3:]; h[1].clear(); h[1].extend(kept)",
    ],
)
def test_trimming_hides_messages_and_stores_none_twice(history, start, trim):
    said = ["yes", "yes", "no", "yes", "maybe", "yes", "yes"]
    history[1].append(SYSTEM)
    for text in said:
        history[1].append(user(text))
        exec(trim, {"h": history, "SYSTEM": SYSTEM, "json": json})

    assert start()[1] == [SYSTEM, *map(user, said[-3:])]
    assert log(history, 1) == ["Be brief.", *said]


def test_a_new_message_is_stored_even_if_an_equal_one_is_trimmed_with_it(history):
    history[1] += [user("yes"), user("no")]
    history[1] = [*history[1][1:], user("yes")]
    assert log(history, 1) == ["yes", "no", "yes"]


def test_a_reply_that_grows_in_place_is_one_message(history):
    history[1].append({"role": "assistant", "content": ""})
    for piece in ("At ", "six."):
        history[1][-1]["content"] += piece
    assert log(history, 1) == ["At six."]


def test_calls_images_and_sdk_objects_are_real_messages_of_the_store(history, start):
    history[1] += [PHOTO, ChatCompletionMessage.model_validate(ASKS), RESULT]
    history[1].insert(0, SYSTEM)
    context = history.store.context(1)

    assert start()[1] == context.for_openai() == [SYSTEM, PHOTO, ASKS, RESULT]
    rules.check_context(context)


def test_a_copy_is_plain_and_changing_it_stores_nothing(history):
    history[1].append(PHOTO)
    for copied in (copy.deepcopy(history[1]), pickle.loads(pickle.dumps(history[1]))):
        copied[0]["content"].clear()
        assert (type(copied), type(copied[0])) == (list, dict)
    assert history[1] == [PHOTO]


def test_an_imported_dict_is_there(history):
    history.store.import_legacy({42: [SYSTEM, user("Tide?"), ASKS, RESULT]})
    assert dict(history) == {"42": [SYSTEM, user("Tide?"), ASKS, RESULT]}


def test_a_trim_keeps_what_another_process_has_added_meanwhile(history, start):
    history[1] += [user("old"), user("kept")]
    held = history[1]
    start()[1].append(user("theirs"))
    held.pop(0)
    assert history[1] == [user("kept"), user("theirs")]


def test_a_slice_that_was_taken_before_an_erasure_brings_nothing_back(history):
    history[1] += [user("secret"), user("more")]
    taken = history[1][-2:]
    history.store.forget(channel=1)
    history[1].append(user("new"))
    history[1] = taken + history[1]
    assert log(history, 1) == ["new"]
    assert history[1] == [user("new")]


@pytest.mark.parametrize("bad", [("a", "b"), {"content": "no role"}, {"role": "x", "content": ""}])
def test_a_change_that_cannot_be_stored_is_undone(history, bad):
    held = history[1]
    held.append(user("good"))
    with pytest.raises(InvalidInputError):
        held.extend([user("also good"), bad])
    assert held == history[1] == [user("good")]


def test_threads_that_append_to_one_list_lose_nothing(history):
    said = [f"Line {number}" for number in range(24)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda text: history[1].append(user(text)), said))
    assert sorted(message["content"] for message in history[1]) == sorted(said)


def test_assigning_a_slice_keeps_what_another_thread_has_appended_meanwhile(history):
    history[1] += [user("old"), user("kept"), user("undone")]
    taken = history[1][1:2]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: history[1].append(user("theirs"))).result()
        history[1] = taken
        assert history[1] == [user("kept"), user("theirs")]

        pool.submit(lambda: history[1].append(user("more"))).result()
        history[1] = [user("kept")]  # no slice, though it equals one
        assert history[1] == [user("kept")]


def test_a_result_stays_in_the_list_though_its_call_was_taken_out(history, start):
    history[1] += [user("Tide?"), ASKS]
    call = history[1].pop()
    history[1].append(RESULT)
    assert start()[1] == [user("Tide?"), RESULT]
    history[1].insert(1, call)
    assert start()[1] == [user("Tide?"), ASKS, RESULT]


def test_a_result_from_the_stores_own_verb_is_a_tool_message(history):
    history[1] += [user("Tide?"), ASKS]
    history.store.add_tool_result(1, "k1", "6")
    assert history[1] == [user("Tide?"), ASKS, RESULT]
    history[1][-1]["content"] = "7"
    assert history[1] == [user("Tide?"), ASKS, RESULT | {"content": "7"}]


def test_another_providers_calls_and_results_show_as_chat_completions(history, start):
    uses = [{"type": "tool_use", "id": id, "name": "tides", "input": {}} for id in ("k1", "k2")]
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
    results = [{"type": "tool_result", "tool_use_id": id, "content": "6"} for id in ("k1", "k2")]
    history.store.add(1, [thought, *uses], role="assistant")
    history.store.add(1, results)
    asks, second = (
        ASKS | {"tool_calls": [CALL, CALL | {"id": "k2"}]},
        RESULT | {"tool_call_id": "k2"},
    )

    history[1].insert(0, SYSTEM)
    assert start()[1] == [SYSTEM, asks, RESULT, second]
    history[1][2]["content"] = "7"
    assert start()[1] == [SYSTEM, asks, RESULT | {"content": "7"}, second]


def test_imported_messages_keep_their_speakers_names_and_their_parts(history):
    old = [user("Hi") | {"name": "ada"}, PHOTO, user([{"type": "text", "text": "Hm"}])]
    history.store.import_legacy({42: old})
    assert history[42] == old
