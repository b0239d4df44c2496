"""A writer goes by what it last saw of a channel, which others may have changed since."""

import contextlib
from collections import Counter

import pytest

from store import SyncHistoryStore
from store.db.writing import cursors
from tests.db.engine import writers
from tests.db.writing import contenders

CHANGES = {
    "add": (lambda other, asked: other.add("c", "Me too."), (3, 2)),
    "reply": (lambda other, asked: other.add("c", "Hello.", role="assistant"), (3, None)),
    "rewind": (lambda other, asked: other.rewind("c", asked), (2, None)),
    "reset": (lambda other, asked: other.reset("c"), (2, None)),
    "delete": (lambda other, asked: other.delete("c", asked), (2, 1)),
    "forget": (lambda other, asked: other.forget(author_id=1, scrub=False), (0, None)),
    "delete_channel": (lambda other, asked: other.delete_channel("c"), (1, None)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_by_another_process_makes_a_writer_look_again(sync, change):
    make, expected = CHANGES[change]
    asked = sync.add("c", "Hello?", author_id=1)
    # Another process has a memory of its own.
    ours = sync.scope.database.read(cursors.take, sync.bot, "c").result()
    make(sync, asked)
    sync.scope.database.read(cursors.remember, sync.bot, "c", ours).result()
    stored = sync.add("c", "Yes?", role="assistant")
    assert (stored.seq, stored.question_seq) == expected


def test_one_key_in_two_databases_is_two_channels(new_url):
    with SyncHistoryStore(new_url()) as one, SyncHistoryStore(new_url()) as two:
        for seq in (1, 2, 3):
            assert [each.add("c", "Hello.").seq for each in (one, two)] == [seq, seq]


@pytest.mark.slow
def test_eight_processes_on_one_channel_lose_double_and_starve_nothing(sync, url, sql, cli):
    rounds = 8
    with contextlib.ExitStack() as stack:
        running = [
            stack.enter_context(writers.running(contenders.converse_and_change, url, n, rounds))
            for n in "abcdefgh"
        ]
        reports = [writers.remaining(pipe) for _, pipe in running]
    assert [*map(len, reports)] == [rounds] * 8

    log = {message.seq: message for message in sync.messages("c")}
    kept = Counter(text for each in reports for texts in each for text in texts)
    assert Counter(m.text for m in log.values()) == kept + Counter(
        {"Every process gets this.": rounds}
    )
    for message in log.values():
        if message.role != "user":
            assert log[message.question_seq].text.split()[1] == message.text.split()[1]
    assert sql("SELECT last_seq FROM history_channels") == [(rounds * (8 * 4 + 1),)]
    assert sql("SELECT DISTINCT status FROM history_tool_calls") == [("ok",)]
    assert (sync.stats().turns, cli("check").exit_code) == (rounds * 8 * 2, 0)
