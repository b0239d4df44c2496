import json
import runpy

import pytest

from tests.support import model_server as stub
from tests.support.programs import ROOT


def calls(name, **arguments):
    return stub.chat_reply(None, [stub.chat_call("call", name, json.dumps(arguments))])


@pytest.mark.slow
def test_the_assistant_knows_a_person_in_their_next_chat(sqlite_url, monkeypatch, capsys):
    main = runpy.run_path(str(ROOT / "docs" / "examples" / "assistant.py"))["main"]

    def say(person, chat, text, *replies):
        server.script(*replies)
        main(["--model", stub.GPT, "--db", sqlite_url, "--person", person, "--chat", chat, text])
        return json.dumps(server.requests[-1]["messages"])

    with stub.ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        allergy = calls("remember", text="Is allergic to peanuts.")
        say("ann", "monday", "No peanuts for me, or for my dog Biscuit.", allergy, "Noted.")
        search = calls("search_history", query="dog")
        hers = say("ann", "friday", "A recipe for my dog and me?", search, "Rice.")
        his = say("bob", "friday", "A recipe for my dog and me?", search, "Satay.")
    assert ("allergic to peanuts" in hers, "Biscuit" in hers) == (True, True)
    assert ("peanuts" in his, "Biscuit" in his) == (False, False)
    assert capsys.readouterr().out.split() == ["Noted.", "Rice.", "Satay."]
