"""The token correction follows what a model reports, and no odd report spoils it."""

import random

import pytest

from store import tokens
from store.context import ratios
from tests.support.counting import said
from tests.support.exchanges import chat, reply
from tests.support.model_server import CLAUDE, anthropic_reply


class Bot:
    """The ratios that one bot would have stored, and how often it wrote a shared one."""

    def __init__(self):
        self.shared, self.own, self.writes = {}, {}, 0

    def known(self, channel):
        return ratios.TokenRatios([*self.shared.values()], self.own.get(channel), "m")

    def ratio(self, channel):
        return ratios.allowed(self.known(channel).applying(), 8000, 100)

    def report(self, ratio, times=1, channel="c", counted=3000):
        for _ in range(times):
            if report := ratios.observed("m", round(counted * ratio), counted):
                lesson = ratios.learn(self.known(channel), report, is_full=counted >= 3000)
                self.own[channel] = lesson.own
                self.shared |= {each.size: each for each in lesson.shared}
                self.writes += len(lesson.shared)
        return self.ratio(channel)


def test_a_steady_model_is_learnt_at_once_and_written_once():
    bot = Bot()
    assert bot.report(1.3) == bot.ratio("new") == bot.report(1.3, 100) == 1.325
    assert bot.writes == 1


@pytest.mark.parametrize("odd", [0.4, 0.8, 1.05, 1.35, 2, 3.5])
def test_one_odd_report_changes_no_ratio(odd):
    bot = Bot()
    before = bot.report(1.2, 2)
    for ratio in (odd, 1.2, 1.2, odd, 1.2):
        assert bot.report(ratio) == bot.ratio("new") == before


@pytest.mark.parametrize("odd", [1.3, 2, 3.5])
def test_an_odd_first_report_is_undone_from_any_channel(odd):
    bot = Bot()
    assert 1 < bot.report(odd) <= 2
    assert bot.report(1, channel="other") == bot.ratio("c") == 1


def test_a_run_of_odd_reports_stays_in_its_channel_and_two_true_ones_undo_it():
    bot = Bot()
    bot.report(1, 2, "other")
    assert bot.report(3, 20) == bot.report(1) == 3.05
    assert bot.ratio("other") == 1
    assert bot.report(1) == bot.ratio("new") == 1


def test_new_channels_learn_from_a_long_one_that_the_first_report_was_too_low():
    bot = Bot()
    bot.report(1, channel="other")
    assert bot.report(1.3, 2) == bot.ratio("new") == 1.325


def test_channels_that_differ_each_keep_their_ratio_and_rarely_write_a_shared_one():
    chance, bot = random.Random(0), Bot()
    true = [chance.choice([1.05, 1.3, 1.6]) for _ in range(20)]
    moves = 0
    for _ in range(3000):
        channel = chance.randrange(20)
        before = bot.ratio(channel)
        noisy = true[channel] + chance.uniform(-0.02, 0.02)
        after = bot.report(noisy, channel=channel, counted=chance.randint(3000, 4900))
        moves += after != before
    assert all(ratio <= bot.ratio(channel) <= ratio * 1.1 for channel, ratio in enumerate(true))
    assert moves < 100
    assert bot.writes < 100


async def answer(history, channel, count, **options):
    await history.add(channel, "Go on")
    context = await history.context(channel, model=CLAUDE, **options)
    ours = (await history.context(channel, model="other", **options)).tokens
    reply = anthropic_reply("OK", input_tokens=count(ours))
    await history.add_response(channel, reply, context=context)


async def window(history, **options):
    return len((await history.context("long", model=CLAUDE, **options)).messages)


def spoil(sql, size, ratio):
    sql(f"insert into history_ratios values ('default', '{CLAUDE}', {size}, {ratio})")


async def test_a_report_of_6000_more_tokens_breaks_no_channel_and_windows_recover(history):
    system = "word " * 2600
    await history.add_messages("long", chat(200))
    before = await window(history, system=system)
    await answer(history, "c", lambda ours: ours + 6000, system=system)
    assert 0 < await window(history, system=system) < before
    await answer(history, "d", lambda ours: ours, system=system)
    assert await window(history, system=system) == before


async def test_a_report_of_twice_as_many_tokens_moves_no_window(history):
    await history.add_messages("long", chat(200))
    starts = set()
    for times in (1, 1, 2, 1, 1):
        await answer(history, "long", lambda ours, times=times: ours * times)
        starts.add((await history.context("long", model=CLAUDE)).messages[0].seq)
    assert len(starts) == 1


async def test_a_channel_that_counts_more_shrinks_its_own_window_alone(history):
    await history.add_messages("long", chat(200))
    for _ in range(2):
        await answer(history, "long", lambda ours: ours)
    before = await window(history)
    await history.add_messages("thai", chat(200))
    for _ in range(2):
        await answer(history, "thai", lambda ours: ours * 2)
    assert (await history.context("thai", model="other")).tokens > 4000
    assert sum(m.tokens for m in (await history.context("thai")).messages) < 4000
    assert await window(history) == before


async def test_a_ratio_that_an_earlier_release_spoilt_recovers(history, sql):
    await history.add_messages("long", chat(200))
    before = await window(history)
    spoil(sql, 8192, 3.3)
    assert await window(history) < before
    await answer(history, "c", lambda ours: ours, system="word " * 200)
    assert await window(history) == before


async def test_a_request_that_fitted_still_fits_under_any_ratio(history, sql):
    await history.add("c", "Hello there")
    options = {"system": "word " * 100, "model": CLAUDE}
    needed = (await history.context("c", **options)).tokens
    spoil(sql, 128, 4)
    for spare in (0, 10, 30, 100):
        context = await history.context("c", max_tokens=needed + spare, **options)
        assert context.for_openai()[-1]["content"] == "Hello there"


async def test_a_request_that_a_ratio_takes_over_the_budget_has_its_true_size(history, sql):
    await history.add("c", "Hello there")
    options = {"system": "word " * 100, "model": CLAUDE}
    needed = (await history.context("c", **options)).tokens
    spoil(sql, 64, 4)
    assert (await history.context("c", max_tokens=needed, **options)).tokens > needed


async def test_only_the_smallest_request_passes_the_budget(history, sql):
    await history.add_messages("c", chat(20))
    await history.add("c", "Read these.")
    ids = [f"t{number}" for number in range(24)]
    await history.add_response("c", reply("Looking.", *ids))
    for id in ids:
        await history.add_tool_result("c", id, "word " * 500)
    spoil(sql, 1024, 2)
    context = await history.context("c", max_tokens=2000, model=CLAUDE)
    assert context.tokens > 2000
    assert context.dropped == 40
    assert max(map(tokens.count, said(context))) <= 16


async def test_a_long_hidden_reply_is_regenerated_with_its_own_ratio(history, sql):
    await history.add("c", "Read this.")
    await history.add_response("c", reply("Looking.", "t"))
    await history.add_tool_result("c", "t", "word " * 2000)
    first = await history.context("c", max_tokens=800)
    answer = await history.add_response("c", anthropic_reply("word " * 2000), context=first)
    spoil(sql, 512, 1.5)
    await history.rewind("c", answer)
    assert (await history.context("c", max_tokens=800)).for_openai() == first.for_openai()
