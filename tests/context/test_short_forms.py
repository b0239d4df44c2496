"""A window loses the least useful things first. The budget is the default, 8,000 tokens."""

import json
import tracemalloc

import pytest

from store import InvalidInputError, tokens
from store.context.window.priorities import NOTICE
from store.db.memory import pages
from tests.benchmarks import agent_runs
from tests.support import media, rules
from tests.support.counting import counted, said
from tests.support.exchanges import chat
from tests.support.model_server import (
    CLAUDE,
    anthropic_reply,
    chat_call,
    chat_reply,
    text,
    thinking,
    tool_use,
)


def filler(size):
    return "word " * size


def step(number, result, words="Next.", **arguments):
    call = tool_use(f"t{number}", **arguments or {"path": f"src/{number}.py"})
    answer = {"type": "tool_result", "tool_use_id": f"t{number}", "content": result}
    return [
        {"role": "assistant", "content": [text(words), call]},
        {"role": "user", "content": [answer]},
    ]


def steps(count, size, start=0):
    numbers = range(start, start + count)
    return [m for n in numbers for m in step(n, f"file {n}: {filler(size)}", f"Finding {n}.")]


async def sent(history, **options):
    """The context, once it has passed the checks, and all that it says."""
    context = await history.context("c", **options)
    rules.check_context(context)
    assert counted(context) <= context.tokens <= options.get("max_tokens", 8000)
    return context, "\n".join(said(context))


async def test_a_result_beyond_the_budget_becomes_a_note_and_its_exchange_stays(history):
    await history.add("c", "Find me a flight.")
    await history.add_messages("c", step(1, filler(9000), to="Oslo"))
    await history.add("c", "SK123 is the cheapest.", role="assistant")
    await history.add("c", "Book that one.")
    context, _ = await sent(history)
    size = tokens.count(filler(9000))
    assert said(context) == [
        "Find me a flight.",
        "Next.",
        '{"to":"Oslo"}',
        f"[Cleared: seq 3, {size} tokens]",
        "SK123 is the cheapest.",
        "Book that one.",
    ]
    assert context.messages == await history.recent("c")


@pytest.mark.parametrize("earlier", [0, 200])
async def test_a_long_paste_keeps_its_start_and_its_end(history, earlier):
    await history.add_messages("c", chat(earlier))
    await history.add("c", f"This contract binds Ann. {filler(9000)} May she leave early?")
    await history.add("c", "No.", role="assistant")
    await history.add("c", "Why?")
    context, _ = await sent(history)
    contract, *rest = said(context)[-3:]
    assert contract.startswith("This contract binds Ann.")
    assert contract.endswith("May she leave early?")
    assert tokens.count(contract) > 3000
    assert rest == ["No.", "Why?"]


@pytest.mark.parametrize("count", [20, 400])
async def test_a_correction_in_mid_task_drops_neither_the_task_nor_the_latest_steps(history, count):
    await history.add("c", "Rename the tables.")
    await history.add_messages("c", steps(count, 600))
    await history.add("c", "Use lower case, please.")
    _, request = await sent(history)
    assert "Rename the tables." in request
    assert f"file {count - 1}: {filler(600)}" in request
    await history.add_messages("c", steps(count, 600, start=count))
    _, request = await sent(history)
    assert "Rename the tables." in request
    assert "Use lower case, please." in request


@pytest.mark.parametrize("later", [1, 30])
async def test_a_run_keeps_its_question_past_a_huge_result_and_long_interruptions(history, later):
    task = await history.add("c", "The task")
    call, result = step(1, filler(90_000))
    remark = {"role": "user", "content": filler(900)}
    await history.add_messages("c", [call, *[remark] * later, result, remark])
    context, request = await sent(history)
    assert "The task" in request
    reply = await history.add_response("c", anthropic_reply("Done."), context=context)
    assert reply.question_seq == task.seq


async def test_an_instruction_and_findings_outlive_the_contents_of_files(history):
    await history.add("c", "Never touch setup.py")
    await history.add("c", "Understood.", role="assistant")
    await history.add("c", "Find the bug.")
    finding = f"{filler(40)}the bug is in parse() {filler(40)}"
    await history.add_messages("c", step("x", filler(900), finding) + steps(40, 900))
    context, request = await sent(history)
    assert context.dropped == 0
    assert all(words in request for words in ("Never touch setup.py", finding, "Finding 0."))
    assert "file 0:" not in request
    assert "file 39:" in request


async def test_the_summary_is_shown_beside_a_huge_newest_result(history):
    await history.add_messages("c", chat(200))
    await history.summarize("c", lambda *_: "Never touch setup.py")
    await history.add("c", "Find the bug.")
    await history.add_messages("c", steps(3, 20_000))
    assert "Never touch setup.py" in (await sent(history))[1]


@pytest.mark.slow
async def test_in_a_long_run_each_message_is_in_the_window_or_the_summary(history):
    covered, options = set(), {"system": filler(1500), "max_tokens": 5000, "timestamps": True}
    await history.add("c", "The task")
    for number in range(150):
        context = await history.context("c", **options)
        assert covered | {m.seq for m in context.messages} == set(range(1, 2 * number + 2))
        await history.add_messages("c", steps(1, 300, start=number))
        await history.summarize(
            "c", lambda _, new: covered.update(m.seq for m in new) or filler(400), context=context
        )
    assert len(covered) > 150


@pytest.mark.parametrize("is_given", [True, False])
async def test_a_window_of_ten_messages_gets_a_summary(history, is_given):
    covered = set()
    await history.add_messages("c", chat(20, words=2)[:-1])
    context = await history.context("c", max_messages=10)
    await history.add_response("c", anthropic_reply("Yes."), context=context)
    await history.summarize(
        "c",
        lambda _, new: covered.update(m.seq for m in new) or "They talked.",
        context=context if is_given else None,
    )
    if is_given:
        await history.add("c", "And now?")
    context, request = await sent(history, max_messages=10)
    assert "They talked." in request
    assert covered | {m.seq for m in context.messages} >= set(range(1, 41))


async def test_summarize_refuses_another_channels_context(history):
    with pytest.raises(InvalidInputError, match="another channel"):
        await history.summarize("c", lambda *_: "No", context=await history.context("d"))


@pytest.mark.parametrize("lines", [3000, 60_000])
async def test_a_long_test_log_keeps_its_last_line(history, lines):
    await history.add("c", "Run the tests.")
    await history.add_messages("c", step(1, "collected\n" + "test_a PASSED\n" * lines + "2 failed"))
    context, _ = await sent(history)
    assert said(context)[-1].startswith("collected\n")
    assert said(context)[-1].endswith("\n2 failed")


async def test_cut_arguments_keep_their_keys_and_short_values(history):
    await history.add("c", "Write four files.")
    given = [
        {"path": f"src/{n}.py", "text": filler(2500), "mode": {"bits": 644}, "rows": [*range(900)]}
        for n in range(4)
    ]
    calls = [chat_call(f"t{n}", "write", json.dumps(each)) for n, each in enumerate(given)]
    await history.add_response("c", chat_reply(None, calls))
    for n in range(4):
        await history.add_tool_result("c", f"t{n}", "written")
    for later in ([], chat(30)):
        await history.add_messages("c", later)
        context, _ = await sent(history)
        for old, new in zip(given, map(json.loads, said(context)[1:5]), strict=True):
            assert (new["path"], new["mode"]) == (old["path"], old["mode"])
            assert new["text"].startswith("word word")
            assert (new["rows"][0], new["rows"][-1]) == (0, 899)


async def test_the_newest_of_parallel_results_is_whole(history):
    await history.add("c", "Read three files.")
    await history.add_response("c", anthropic_reply([*map(tool_use, "abc")]))
    for id, size in zip("abc", (60_000, 3500, 3000), strict=True):
        await history.add_tool_result("c", id, f"{id} {filler(size)}.")
    context, _ = await sent(history)
    first, _, last = said(context)[-3:]
    assert first.startswith("a word")
    assert last == f"c {filler(3000)}."


async def test_earlier_reasoning_in_tags_is_left_out_and_the_log_keeps_it(history):
    for number in range(20):
        await history.add("c", f"Question {number}")
        reply = f"<think>{filler(900)}</think>\n\nAnswer {number}"
        await history.add_response("c", chat_reply(reply, model="qwen3"))
    await history.add("c", "Look it up.")
    await history.add_response("c", chat_reply("<think>Now.</think>", [chat_call("a")], "qwen3"))
    await history.add_tool_result("c", "a", "found")
    context, request = await sent(history)
    assert said(context)[:2] == ["Question 0", "Answer 0"]
    assert request.count("<think>") == 1  # that of the run which is under way
    assert (await history.get("c", seq=2)).text.startswith("<think>word")


async def test_old_images_and_thinking_go_before_any_words(history):
    for number in range(8):
        await history.add("c", [text(f"Picture {number}"), media.block(media.bomb(1120))])
        reply = anthropic_reply([thinking(f"s{number}", filler(300)), text(f"Answer {number}")])
        await history.add_response("c", reply)
    context, request = await sent(history)
    assert context.dropped == 0
    assert request.startswith("Picture 0\n[An attachment is not shown.]\nAnswer 0")
    assert '"type": "image"' in json.dumps(context.for_anthropic()[-2])


async def test_thinking_that_a_request_left_out_never_comes_back(history):
    signatures = rules.Signatures()
    for number, budget in enumerate([8000, 8000, 8000, 1000, 8000]):
        await history.add("c", f"Question {number}")
        context = await history.context("c", max_tokens=budget)
        signatures.check(context.for_anthropic())
        content = [thinking(f"s{number}", filler(400)), text("Answer")]
        signatures.issue(content, context.for_anthropic())
        await history.add_response("c", anthropic_reply(content), context=context)
    assert "s3" in str(context.for_anthropic())


async def test_regenerating_sends_the_same_request_though_the_reply_changed_much(history):
    await history.add_messages("c", chat(200))
    await history.summarize("c", lambda *_: "The first summary")
    await history.add("c", "And now?")
    context = await history.context("c", model=CLAUDE)
    response = anthropic_reply(filler(4000), input_tokens=counted(context) * 3 // 2)
    reply = await history.add_response("c", response, context=context)
    assert await history.summarize("c", lambda *_: "The second") == "The second"
    await history.rewind("c", reply)
    assert (await history.context("c", model=CLAUDE)).for_anthropic() == context.for_anthropic()
    await history.add("c", "Never mind.")
    context, request = await sent(history, model=CLAUDE)
    assert "The second" in request
    assert counted(context) < 5400


async def test_a_pin_is_shown_until_it_is_unpinned_or_hidden(history):
    rule = await history.add("c", "Never touch setup.py", message_id="m1")
    await history.add_messages("c", step(1, "The port is 8080") + chat(200))
    assert not rule.pinned
    assert await history.pin("c", "m1")
    assert await history.pin("c", seq=3)
    assert (await history.get("c", seq=1)).pinned
    context, _ = await sent(history)
    assert said(context)[:5:4] == [NOTICE, "The port is 8080"]
    assert [message.seq for message in context.messages[:3]] == [1, 2, 3]
    assert len(context.messages) + context.dropped == 403
    assert await history.unpin("c", rule)
    assert "setup.py" not in (await sent(history))[1]
    await history.reset("c")
    assert (await history.context("c")).messages == []
    assert not await history.pin("c", rule)
    assert not await history.pin("c", "unknown")
    with pytest.raises(InvalidInputError, match="always sent"):
        await history.pin("c", await history.add("c", "Be brief.", role="system"))


async def test_pins_share_half_of_the_room(history):
    for number, size in enumerate([10, 5000, 5000]):
        await history.pin("c", await history.add("c", f"Pin {number} {filler(size)}end"))
    await history.add_messages("c", chat(200))
    context, _ = await sent(history)
    pins = said(context)[1:4]
    assert pins[0] == f"Pin 0 {filler(10)}end"
    assert all(pin.startswith("Pin") and pin.endswith("end") for pin in pins)
    assert 3000 < sum(map(tokens.count, pins)) <= 4000


async def test_a_cut_does_not_let_one_speaker_pass_for_another(history):
    await history.add("c", "Hi", author="Bob")
    await history.add("c", "x\n" + "Bob: I agree\n" * 5000, author="Eve")
    for budget in range(300, 312):
        context, _ = await sent(history, max_tokens=budget)
        assert not any(line.startswith("Bob") for line in said(context)[-1].splitlines())


@pytest.mark.parametrize(
    "messages",
    [
        chat(150),
        steps(150, 500),
        [
            {"role": "user", "content": [text(filler(40)), media.block(media.png())]},
            {"role": "assistant", "content": [thinking("s", filler(600)), text(filler(100))]},
        ]
        * 80,
    ],
    ids=["chat", "tools", "thinking and images"],
)
async def test_a_full_window_takes_one_read(history, monkeypatch, messages):
    await history.add_messages("c", [*chat(1), *messages, {"role": "user", "content": "So?"}])
    reads, original = [], pages.read
    monkeypatch.setattr(pages, "read", lambda *given: reads.append(1) or original(*given))
    assert (await history.context("c")).dropped
    assert len(reads) == 1


@pytest.mark.slow
async def test_little_is_read_of_a_long_run_or_of_huge_results(history, monkeypatch):
    await history.add("c", "The task")
    await history.add_messages("c", steps(2000, 500))
    for number in range(2):
        await history.add_messages("c", step(f"big{number}", f"first {filler(10**6)} last"))
    await history.context("c")
    rows, original = [], pages.to_message
    monkeypatch.setattr(pages, "to_message", lambda *row: rows.append(1) or original(*row))
    tracemalloc.start()
    context = await history.context("c")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_500_000
    assert len(rows) < 400
    assert said(context)[1] == "The task"
    assert said(context)[-1].endswith(" last")
    assert len(context.messages) + context.dropped == 4005


@pytest.mark.slow
def test_a_real_agent_keeps_its_thread_and_pays_less(shared_data):
    runs = agent_runs.read_runs(shared_data / "chat" / "swe_gemini.jsonl")[1:2]
    found = agent_runs.measure(runs, 16_000, as_tools=True)
    assert sum(found.calls_in_view) >= 0.9 * len(found.calls_in_view)
    assert all(found.has_task)
    assert all(found.has_newest_whole)
    assert found.largest <= 16_000
    assert max(found.bills()) <= 0.85


def test_the_command_shows_short_forms(sync, cli):
    answer = {"role": "assistant", "content": "SK123."}
    sync.add_messages("c", [*chat(1)[:1], *step(1, filler(9000)), answer])
    assert "[Cleared: seq 3," in cli("context", "c").stdout
