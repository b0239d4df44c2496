"""Fills a store and exports it, through names that every release has. `stored` runs this."""

import sys
from datetime import UTC, datetime

from store import SyncHistoryStore, transfer

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
CALL = {
    "type": "message",
    "role": "assistant",
    "model": "local",
    "content": [{"type": "tool_use", "id": "t1", "name": "vet", "input": {"z": 1, "a": 2}}],
    "usage": {"input_tokens": 7, "cache_read_input_tokens": 90, "output_tokens": 5},
}


def fill_tables(url):
    """Something in every table."""
    with SyncHistoryStore(url, prices={"local": {"input": 1, "output": 2}}) as history:
        ada = {"author": "Ada", "author_id": 1, "at": NOON, "guild_id": 9, "dm": False}
        history.add("general", "My cat is Mizo", message_id=10, metadata={"mood": "☀"}, **ada)
        history.edit("general", 10, "My cat is Miso", at=NOON)
        history.add("general", "oops", message_id=11, **ada)
        history.delete("general", 11)
        call = history.add_response("general", CALL, context=history.context("general"))
        history.link(call, 12)
        history.add_tool_result("general", "t1", "Tuesday")
        history.add("hidden", "before the reset")
        history.reset("hidden")
        history.import_legacy({2: [("hi", "hello")]})
        history.set_preferences(1, max_messages=2)
        for n in range(6):
            history.add("long", f"{n} " + "word " * 30, role=("user", "assistant")[n % 2])
        history.summarize("long", lambda summary, messages: "They counted.", max_tokens=150)
        history.search("cat")


def fill_people(history):
    """All that is Ann's says MARMOT, and nothing else does."""
    ann, ben = {"author": "Ann", "author_id": "annid"}, {"author": "Ben", "author_id": "benid"}
    pixel = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/gif", "data": pixel},
    }

    def answer(channel, text, *calls):
        response = CALL | {"content": [{"type": "text", "text": text}, *calls]}
        return history.add_response(channel, response, context=history.context(channel))

    history.add("hall", [{"type": "text", "text": "MARMOT?"}, image], guild_id=9, **ann)
    answer("hall", "Looking for MARMOT.", *CALL["content"])
    history.add("hall", "lol", **ben)
    history.add_tool_result("hall", "t1", "MARMOT found")
    answer("hall", "It is MARMOT.")
    history.add("hall", "And mine?", **ben)
    answer("hall", "Yours too.")
    for channel, details in (("hall", {}), ("room", {"dm": True}), ("unmarked", {})):
        question = history.add(channel, "MARMOT, deleted", **ann, **details)
        answer(channel, "Looking for MARMOT.", *CALL["content"])
        history.add_tool_result(channel, "t1", "MARMOT found")
        answer(channel, "MARMOT, you said.")
        history.delete(channel, question)
    history.add("room", "A reminder about MARMOT.", role="assistant")
    history.add("feed", "News.", role="assistant")
    history.add("feed", "Thanks, MARMOT", **ann)
    answer("feed", "You are welcome, MARMOT.")
    answer("feed", "More news.")
    history.import_legacy({"annid": [("MARMOT", "MARMOT, you say")]})
    if hasattr(history, "fork"):
        history.fork("annid", "unowned fork")
        history.set_channel("own", title="MARMOT", owner_id="annid", metadata={"on": "MARMOT"})
        history.add("own", "MARMOT", **ann)
        history.rewind("own", answer("own", "MARMOT, at first."))
        answer("own", "MARMOT, after all.")
        history.fork("own", "given")
        history.set_channel("given", owner_id="benid")
        history.add("given", "Mine now.", **ben)


if __name__ == "__main__":
    url, export = sys.argv[1:]
    fill_tables(url)
    with SyncHistoryStore(url, bot="people") as people:
        fill_people(people)
        transfer.export(people, export)
