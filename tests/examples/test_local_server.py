"""The manual's bots run as they are written, against a real llama-server."""

import io
import re
import runpy
import sys
from pathlib import Path

import anthropic
import openai
import pytest

from store import SyncHistoryStore
from tests.support import llama, programs

pytestmark = pytest.mark.slow

DOCS = programs.ROOT / "docs"
MISTRAL = "Mistral-Small-3.2-24B-Instruct-2506"  # its template refuses the most
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}


@pytest.fixture
def serve(llama_model, monkeypatch, tmp_path):
    """Gives a server to which both SDKs are pointed, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISCORD_TOKEN", raising=False)

    def serve(template=llama.QWEN):
        server = llama.LlamaServer(llama_model, template)
        for name, path in ("OPENAI", "/v1"), ("ANTHROPIC", ""):
            monkeypatch.setenv(f"{name}_BASE_URL", server.url + path)
            monkeypatch.setenv(f"{name}_API_KEY", "none")
        return server

    return serve


def getting_started():
    page = (DOCS / "getting-started.md").read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", page, re.DOTALL)


def stored(channel):
    with SyncHistoryStore("history.db") as history:
        return history.recent(channel, 100)


def test_the_getting_started_bot_answers_under_mistrals_template(serve):
    bot, _ = getting_started()
    with serve(MISTRAL):
        as_written = programs.run(f"import os; os.chdir({str(Path.cwd())!r})\n{bot}")
        with SyncHistoryStore("history.db") as history:
            history.add("general", "Anyone here?", author="Bob")
        renamed = bot.replace('"gpt-4o"', '"local"')
        after_bob = programs.run(f"import os; os.chdir({str(Path.cwd())!r})\n{renamed}")
    for run in as_written, after_bob:
        assert run.stdout == llama.STORY + "\n", run.stderr
    assert [message.role[0] for message in stored("general")] == list("uauua")


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_the_getting_started_tool_loop_works_in_each_api(serve, history, api):
    weather, loop = {"name": "weather", "parameters": CITY}, {"history": history}
    exec(getting_started()[1], loop)
    with serve():
        async with openai.AsyncOpenAI() as gpt, anthropic.AsyncAnthropic() as claude:
            send = {
                "chat": lambda context: gpt.chat.completions.create(
                    model="local",
                    messages=context.for_openai(),
                    tools=[{"type": "function", "function": weather}],
                ),
                "responses": lambda context: gpt.responses.create(
                    model="local",
                    input=context.for_responses(),
                    tools=[{"type": "function"} | weather],
                ),
                "messages": lambda context: claude.messages.create(
                    model="local",
                    max_tokens=100,
                    messages=context.for_anthropic(),
                    tools=[{"name": "weather", "input_schema": CITY}],
                ),
            }[api]
            await history.add("c", llama.WEATHER)
            functions = {"weather": lambda city: f"Rain in {city}"}
            assert await loop["answer_with_tools"]("c", send, functions) == llama.STORY
    results = [message.text for message in await history.recent("c") if message.role == "tool"]
    assert results == ["Rain in Oslo", "Rain in Rome"]


def test_the_chat_bot_talks_with_two_people_under_mistrals_template(serve, monkeypatch, capsys):
    main = runpy.run_path(str(DOCS / "examples" / "chat_bot.py"))["main"]
    with serve(MISTRAL) as server:
        for user, lines in ("Ann", "/auto\nHello."), ("Bob", "Hi.\n/reset\nAgain."):
            monkeypatch.setattr(sys, "stdin", io.StringIO(lines))
            main(["--base-url", f"{server.url}/v1", "--user", user, "--guild", "7"])
    printed = capsys.readouterr()
    assert (printed.out.count(f"Miku> {llama.STORY}"), printed.err) == (4, "")


def test_the_tool_agent_calls_its_tool(serve):
    path = str(DOCS / "examples" / "tool_agent.py")
    with serve():
        source = f"import runpy; runpy.run_path({path!r}, run_name='__main__')"
        run = programs.run(
            source, "--model", "local", "--db", Path("history.db").resolve(), llama.SUM
        )
    assert run.stdout.splitlines() == ["[add {'a': 1, 'b': 2}]", llama.STORY], run.stderr
    assert [message.text for message in stored("agent")] == [llama.SUM, "", "3", llama.STORY]
