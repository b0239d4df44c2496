"""The viewer in Chromium."""

import base64

import pytest
from playwright.async_api import expect

from tests.support.known_history import call, reply

pytestmark = pytest.mark.slow

OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
BACKGROUND = "getComputedStyle(document.body).backgroundColor"


async def follow(tab, action):
    async with tab.expect_navigation():
        await action


async def test_hostile_text_runs_nothing_and_loads_nothing(sync, address, tab, elsewhere):
    out = elsewhere.url
    hostile = f"\"'><script>alert(1)</script><img src={out}/i onerror=alert(2)> {{{{7*7}}}} evil"
    markdown = (
        f"{hostile}\n\n![pixel]({out}/pixel) [click](javascript:alert(3)) <javascript:alert(4)>\n\n"
        f"[page](data:text/html,x) [ours](/usage) <style>@import '{out}/css';</style>\n\n"
        f"```{hostile}\n{hostile}\n```\n\n| a | b |\n|--:|:-:|\n| <b>1</b> | {'wide' * 200} |"
    )
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="alert(5)">'
        f'<script>alert(6)</script><image href="{out}/svg" width="9" height="9"/></svg>'
    )
    data = base64.b64encode(svg.encode()).decode()
    images = [
        {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/svg+xml", "data": data},
        },
        {"type": "image", "source": {"type": "url", "url": f"{out}/linked.png"}},
    ]
    names = {"author": hostile, "author_id": hostile, "guild_id": hostile, "reply_to": hostile}
    sync.add(hostile, markdown, metadata={hostile: hostile}, **names)
    sync.add(hostile, images, **names)
    thought = {"type": "thinking", "thinking": markdown, "signature": "s"}
    call = {"type": "tool_use", "id": hostile, "name": hostile, "input": {hostile: hostile}}
    said = {"type": "text", "text": markdown}
    sync.add_response(hostile, reply(hostile, [thought, said, call], 10, output=5), label=hostile)
    sync.add_tool_result(hostile, hostile, markdown, is_error=True)
    sync.set_channel(hostile, title=hostile, owner_id=hostile, metadata={hostile: hostile})

    await tab.set_viewport_size({"width": 360, "height": 700})
    for path in ("/", "/search", "/usage", "/request", "/conversation"):
        await tab.goto(address(path, channel=hostile, q="evil", person=hostile))
        await tab.evaluate("document.querySelectorAll('details').forEach((d) => (d.open = true))")
        assert "<script>alert(1)</script>" in await tab.inner_text("main"), path
        assert await tab.locator("main script, main style, main b, [onerror]").count() == 0, path
        assert await tab.evaluate(OVERFLOW) == 0, path
    links = await tab.eval_on_selector_all(".prose a", "(all) => all.map((a) => a.href)")
    assert set(links) == {f"{out}/pixel"}
    [picture] = await tab.locator("main img").all()
    await picture.scroll_into_view_if_needed()
    assert await picture.evaluate("(image) => image.decode().then(() => image.naturalWidth)") == 9
    async with tab.expect_download():  # opened by itself, an SVG would be a page
        await picture.click()
    assert (tab.troubles, elsewhere.asked) == ([], [])


async def test_a_reader_gets_about_with_the_keyboard(sync, address, tab):
    said = [f"line {n}" if n != 70 else "Two **Cafés** and a kettle" for n in range(1, 3001)]
    sync.add_messages("long", [{"role": "user", "content": text} for text in said])
    sync.add_response("short", reply("claude-haiku-4-5", "hello", 1000, output=100))

    await tab.goto(address())
    await tab.get_by_text("3,000 messages", exact=True).wait_for()  # counted after the page loads
    light = await tab.evaluate(BACKGROUND)
    await tab.emulate_media(color_scheme="dark")
    assert await tab.evaluate(BACKGROUND) != light
    for key in "jj":
        await tab.keyboard.press(key)
    await follow(tab, tab.keyboard.press("Enter"))
    assert await tab.locator(".prose").last.inner_text() == "line 3000"
    await expect(tab.locator(".prose").last).to_be_in_viewport()
    await follow(tab, tab.keyboard.press("["))
    assert await tab.locator(".prose").last.inner_text() == "line 2950"

    sync.add("long", "a cafe, said while the viewer runs")
    await tab.keyboard.press("/")
    await tab.keyboard.type("cafe")
    await follow(tab, tab.keyboard.press("Enter"))
    assert sorted(await tab.locator("mark").all_inner_texts()) == ["Cafés", "cafe"]
    await follow(tab, tab.locator(".hit", has_text="kettle").click())
    target = tab.locator(":target")
    assert await target.locator(".prose").inner_text() == "Two **Cafés** and a kettle"
    assert 0 < (await target.bounding_box())["y"] < tab.viewport_size["height"]
    assert await tab.locator("#m69").count() == 1

    await follow(tab, tab.get_by_role("link", name="Usage").click())
    await follow(tab, tab.locator(".chart rect").click())
    assert await tab.locator(".conversation .name").all_inner_texts() == ["short"]
    assert await tab.locator(".cost").inner_text() == "$0.0015"
    assert tab.troubles == []


async def test_a_search_opens_the_long_result_that_it_leads_to(sync, address, tab):
    sync.add("c", [call("a", "fetch")], role="assistant")
    sync.add_tool_result("c", "a", "hay " * 8000 + "needle " + "hay " * 8000)
    await tab.goto(address("/search", q="needle"))
    await follow(tab, tab.locator(".hit").click())
    await expect(tab.locator(":target mark", has_text="needle")).to_be_in_viewport()


async def test_a_browser_without_the_token_sees_nothing(sync, address, tab):
    sync.add("general", "a secret")
    await tab.goto(address())
    assert "a secret" in await tab.inner_text("main")
    response = await tab.goto(address().partition("?")[0])  # no cookie has let it in since
    assert (response.status, "a secret" in await tab.content()) == (403, False)
