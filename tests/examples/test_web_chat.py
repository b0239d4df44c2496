"""The example web chat, started as its manual says and driven by a real browser."""

import asyncio
import contextlib
import json
import re
import signal
import socket
import subprocess
import sys

import pytest
from playwright.async_api import expect

from store import HistoryStore
from tests.support import llama, rules
from tests.support.postgres import free_port
from tests.support.programs import ROOT
from tests.support.stream_server import StreamServer
from tests.support.streams import chunk

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)

PROGRAM = [sys.executable, ROOT / "docs" / "examples" / "web_chat.py", "--model", "gpt-4o"]
MARKUP = "<img src=x onerror=alert(1)> Do bees sleep?"


@pytest.fixture
def model():
    with StreamServer() as server:
        yield server


def say(model, text, then="end", finish="stop"):
    chunks = [chunk(content=word) for word in re.findall(r"\S+\s*", text)]
    usage = chunk() | {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}
    model.play("openai", [*chunks, *([chunk(finish), usage] if then == "end" else [])], then)


def asked(model):
    """What the model was last sent, after the system prompt."""
    messages = json.loads(model.requests[-1])["messages"]
    rules.check("openai", messages, model="gpt-4o")
    return [message["content"] for message in messages[1:]]


@pytest.fixture
def app(model, sqlite_url, tmp_path):
    """Runs the app, always on one port and one database, until a signal. Gives its address."""
    places = ["--base-url", model.url, "--db", sqlite_url, "--port", str(free_port())]

    @contextlib.contextmanager
    def running(*options, end=signal.SIGINT):
        with subprocess.Popen([*PROGRAM, *places, *options], stdout=subprocess.PIPE) as process:
            try:
                yield process.stdout.readline().decode().strip()
                process.send_signal(end)
                assert process.wait(30) in (0, -signal.SIGTERM)
            finally:
                process.kill()

    return running


async def send(tab, text):
    await tab.get_by_label("Message").fill(text)
    await tab.keyboard.press("Enter")


async def press(tab, name):
    await tab.get_by_role("button", name=name).click()


async def shows(tab, *texts, replying=False):
    await expect(tab.locator("#log p")).to_have_text(list(texts))
    await expect(tab.get_by_role("button", name="Stop" if replying else "Send")).to_be_visible()


async def notes(tab):
    return await tab.locator("#log p").evaluate_all("all => all.map(p => p.dataset.note)")


async def open_beside(tab):
    other = await tab.context.new_page()
    await other.goto(tab.url)
    return other


async def test_a_chat_survives_stop_reload_regenerate_and_a_restart(app, model, tab, sqlite_url):
    with app(end=signal.SIGTERM) as address:
        await tab.goto(address)
        say(model, "Yes, they", then="wait")
        await send(tab, MARKUP)
        await shows(tab, MARKUP, "Yes, they", replying=True)
        await press(tab, "New chat")  # the reply goes on meanwhile, in its own chat
        await shows(tab)
        await tab.get_by_role("link").click()
        await shows(tab, MARKUP, "Yes, they", replying=True)
        await press(tab, "Stop")
        assert await asyncio.to_thread(model.hung_up.wait, 15)
        await shows(tab, MARKUP, "Yes, they")  # the reply and its note are stored by now
        await tab.reload()
        await shows(tab, MARKUP, "Yes, they")
        assert await notes(tab) == [None, "stopped"]

        say(model, "Yes, at night.")
        await press(tab, "Regenerate")
        await shows(tab, MARKUP, "Yes, at night.")
        assert asked(model) == [MARKUP]

        say(model, "Up to eight", then="wait")
        await send(tab, "How long?")
        await shows(tab, MARKUP, "Yes, at night.", "How long?", "Up to eight", replying=True)
        assert tab.troubles == []
    await send(tab, "Anyone?")
    await expect(tab.get_by_role("alert")).to_contain_text("cannot be reached")
    async with HistoryStore(sqlite_url) as history:  # SIGTERM came in the middle of that reply
        stats = await history.stats()
        assert (stats.turns, stats.unpriced_turns) == (3, 0)
    with app():
        await tab.reload()
        so_far = [MARKUP, "Yes, at night.", "How long?", "Up to eight"]
        await shows(tab, *so_far)
        assert await notes(tab) == [None, None, None, "broken off"]
        say(model, "Hours.", then="wait")
        await send(tab, "Eight what?")
        await shows(tab, *so_far, "Eight what?", "Hours.", replying=True)
        assert asked(model) == [*so_far, "Eight what?"]
        await tab.reload()  # leaving the page stops the reply too
        assert await asyncio.to_thread(model.hung_up.wait, 15)
        await expect(tab.get_by_role("link")).to_have_text([MARKUP])


async def test_each_person_has_their_own_chats_and_a_cap_that_deleting_does_not_reset(
    app, model, tab
):
    with app("--daily-replies", "2") as address:
        await tab.goto(address)
        say(model, "Hello.")
        for question in ("First", "Second"):
            await press(tab, "New chat")
            await shows(tab)
            await send(tab, question)
            await shows(tab, question, "Hello.")
        await expect(tab.get_by_role("link")).to_have_text(["Second", "First"])
        await tab.evaluate("() => { window.confirm = () => true }")
        await press(tab, "Delete")
        await expect(tab.get_by_role("link")).to_have_text(["First"])
        await tab.get_by_role("link").click()
        await send(tab, "Third")
        await expect(tab.get_by_role("alert")).to_contain_text("daily limit")
        await shows(tab, "First", "Hello.")
        await expect(tab.get_by_label("Message")).to_have_value("Third")

        await tab.context.clear_cookies()  # another person, at the first one's address
        await press(tab, "Regenerate")
        await expect(tab.get_by_role("alert")).to_contain_text("signed out. Reload")
        await tab.reload()
        say(model, "Half a", then="drop")
        await send(tab, "Mine")
        await expect(tab.get_by_role("alert")).to_contain_text("Try Regenerate")
        await shows(tab, "Mine", "Half a")
        await expect(tab.locator("[data-note='broken off']")).to_have_text("Half a")
        await expect(tab.get_by_role("link")).to_have_text(["Mine"])


async def test_a_second_tab_takes_over_from_a_reply_under_way(app, model, tab):
    with app() as address:
        await tab.goto(address)
        say(model, "Slow", then="wait")
        await send(tab, "Question")
        await shows(tab, "Question", "Slow", replying=True)
        say(model, "Quick.")
        chat = f"{address}/chats/{tab.url.partition('#')[2]}"
        await tab.request.post(f"{chat}/regenerate")
        await expect(tab.get_by_role("button", name="Send")).to_be_visible()
        await tab.reload()
        await shows(tab, "Question", "Quick.")

        say(model, "Slow", then="wait")
        await send(tab, "Another")
        await shows(tab, "Question", "Quick.", "Another", "Slow", replying=True)
        await tab.request.delete(chat)
        assert await asyncio.to_thread(model.hung_up.wait, 15)


async def test_regenerating_loses_no_reply_when_the_model_fails_or_the_tab_is_stale(
    app, model, tab
):
    with app() as address:
        await tab.goto(address)
        say(model, "Good.")
        await send(tab, "Question")
        await shows(tab, "Question", "Good.")
        first_request, stale = model.requests[-1], await open_beside(tab)
        await shows(stale, "Question", "Good.")

        model.refuse(401)
        await press(tab, "Regenerate")
        await expect(tab.get_by_role("alert")).to_contain_text("Check OPENAI_API_KEY.")
        await shows(tab, "Question", "Good.")
        say(model, "Half", then="drop")
        await press(tab, "Regenerate")
        await expect(tab.get_by_role("alert")).to_contain_text("Try Regenerate")
        await shows(tab, "Question", "Good.")
        say(model, "")
        await press(tab, "Regenerate")
        await expect(tab.get_by_role("alert")).to_contain_text("the old one stays")
        await shows(tab, "Question", "Good.")
        say(model, "Better.")
        await press(tab, "Regenerate")
        await shows(tab, "Question", "Better.")
        assert model.requests == [first_request] * 5

        await press(stale, "Regenerate")
        await expect(stale.get_by_role("alert")).to_contain_text("changed in another tab")
        await shows(stale, "Question", "Better.")
        assert len(model.requests) == 5


async def test_a_reply_under_way_disturbs_nothing_else_and_is_not_disturbed(app, model, tab):
    with app() as address:
        await tab.goto(address)
        say(model, "Slow", then="wait")
        held, box = [], tab.get_by_label("Message")
        await tab.route("**/chats/*", lambda route: held.append(route), times=1)
        async with tab.expect_request("**/chats/*"):
            await send(tab, "Question")
        await tab.keyboard.type("draft")  # before the server has taken the question
        await held[0].continue_()
        await shows(tab, "Question", "Slow", replying=True)
        await expect(box).to_have_value("draft")

        other = await open_beside(tab)
        await shows(other, "Question")
        await send(other, " ")
        assert (
            await other.request.post(f"{address}/chats/{tab.url[-36:]}", data={"text": " "})
        ).status == 400
        await press(other, "Regenerate")
        await expect(other.get_by_role("alert")).to_contain_text("another tab")
        assert not model.hung_up.is_set()

        place = await tab.get_by_role("button", name="Stop").bounding_box()
        await tab.get_by_role("button", name="Stop").dblclick()
        await shows(tab, "Question", "Slow")
        await tab.mouse.click(
            place["x"] + place["width"] / 2, place["y"] + 9
        )  # a slow second click
        await expect(box).to_have_value("draft")

        say(model, "Again", then="wait")
        await send(tab, "Second")
        await shows(tab, "Question", "Slow", "Second", "Again", replying=True)
        first_chat = tab.url
        await press(tab, "New chat")
        await shows(tab)
        model.refuse(401)
        await send(tab, "Elsewhere")
        await expect(tab.get_by_role("alert")).to_contain_text("API key")
        await tab.goto(first_chat)
        await shows(tab, "Question", "Slow", "Second", "Again", replying=True)
        await expect(tab.get_by_role("alert")).to_have_text("")
        assert len(model.requests) == 3


async def test_what_was_cut_refused_or_shortened_is_marked(app, model, tab):
    with app() as address:
        await tab.goto(f"{address}/#no-such-chat")  # which opens a new one
        said = []
        for question, finish in (
            ("One", "length"),
            ("Two", "content_filter"),
            ("a b " * 9000, "stop"),
        ):
            say(model, "Well", finish=finish)
            await send(tab, question)
            await shows(tab, *(said := [*said, question, "Well"]))
        await expect(tab.locator("[data-note]")).to_have_count(3)
        starts = [note and note.split()[0] for note in await notes(tab)]
        assert starts == [None, "cut", None, "refused", "shortened", None]


async def test_long_lists_come_a_page_at_a_time_and_the_reader_keeps_their_place(
    app, model, tab, sqlite_url
):
    async def height_of(text):
        return (await tab.locator("#log").get_by_text(text, exact=True).bounding_box())["y"]

    with app() as address:
        await tab.goto(address)
        [cookie] = await tab.context.cookies()
        async with HistoryStore(sqlite_url) as history:
            for number in range(61):
                key = f"{cookie['value']}/00000000-0000-0000-0000-{number:012}"
                await history.set_channel(key, owner_id=cookie["value"], title=f"Chat {number}")
            await history.add_messages(
                key, [{"role": "user", "content": f"{n}"} for n in range(70)]
            )
        await tab.reload()
        await tab.get_by_role("button", name="Older chats").dblclick()
        await expect(tab.get_by_role("link")).to_have_text([f"Chat {n}" for n in range(60, 0, -1)])
        await tab.get_by_role("link", name="Chat 60").click()
        await expect(tab.locator("#log p").last).to_be_in_viewport()
        await tab.locator("#scroller").evaluate("box => box.scrollTop = 0")
        height = await height_of("40")
        await tab.get_by_role("button", name="Earlier messages").dblclick()
        await shows(tab, *map(str, range(10, 70)))
        assert await height_of("40") == pytest.approx(height, abs=1)

        say(model, "Long", then="wait")
        await send(tab, "Question")
        await shows(tab, *map(str, range(10, 70)), "Question", "Long", replying=True)
        await expect(tab.locator("#log p").last).to_be_in_viewport()
        await tab.locator("#scroller").evaluate("box => box.scrollTop = 300")
        height = await height_of("20")
        await press(tab, "Stop")
        await expect(tab.locator("[data-note=stopped]")).to_have_count(1)
        assert await height_of("20") == pytest.approx(height, abs=1)
        await expect(tab.get_by_role("link")).to_have_count(60)  # the older ones stay in reach
        await expect(tab.locator("[aria-current=true]")).to_have_text("Chat 60")


def test_a_port_in_use_is_explained(sqlite_url):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = ["--db", sqlite_url, "--port", str(taken.getsockname()[1])]
        ended = subprocess.run([*PROGRAM, *options], capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert "already in use" in ended.stderr


async def test_it_chats_with_a_real_llama_server(app, tab, llama_model, sqlite_url):
    mistral = llama.LlamaServer(llama_model, "Mistral-Small-3.2-24B-Instruct-2506")
    with mistral, app("--base-url", f"{mistral.url}/v1", "--model", "mistral-small") as address:
        await tab.goto(address)
        await send(tab, "A story?")
        await shows(tab, "A story?", llama.STORY)
        async with tab.expect_request_finished(lambda request: "regenerate" in request.url):
            await press(tab, "Regenerate")
        await shows(tab, "A story?", llama.STORY)
        await send(tab, "Another?")
        await shows(tab, "A story?", llama.STORY, "Another?", llama.STORY)
        assert tab.troubles == []
    async with HistoryStore(sqlite_url) as history:
        stats = await history.stats()
    assert (stats.turns, stats.output_tokens) == (3, 3 * 11)  # ten tokens and the end mark
