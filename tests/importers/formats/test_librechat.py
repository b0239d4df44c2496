import csv
import io

from store.importers import chats

ROOT = "00000000-0000-0000-0000-000000000000"


def message(id, parent, text, second, **more):
    return {
        "sender": "User" if id.startswith("u") else "GPT-4",
        "text": text,
        "isCreatedByUser": id.startswith("u"),
        "error": False,
        "unfinished": False,
        "messageId": id,
        "parentMessageId": parent,
        "createdAt": f"2026-03-01T09:30:{second:02}.000Z",
    } | more


# In the order of an export, which walks the tree. The first branch was continued last.
BRANCHES = [
    message("u1", ROOT, "Low tide?", 1),
    message("a1", "u1", "At six.", 2),
    message("u2", "a1", "Thanks.", 9),
    message("a2", "u1", "At dusk.", 3),
]


def test_every_form_of_an_export_gives_the_branch_that_was_used_last(read):
    def nested(parent):
        below = (each for each in BRANCHES if each["parentMessageId"] == parent)
        return [each | {"children": nested(each["messageId"])} for each in below]

    table = io.StringIO()
    writer = csv.DictWriter(table, list(BRANCHES[0]))
    writer.writeheader()
    writer.writerows(BRANCHES)

    for found in (
        read({"conversationId": "c", "messages": BRANCHES}),
        read({"conversationId": "c", "messagesTree": nested(ROOT)}),
        read(table.getvalue(), "c.csv"),
        read(table.getvalue().replace("parentMessageId", "Parent Message ID"), "c.csv"),
    ):
        assert found.said == [("user", "Low tide?"), ("assistant", "At six."), ("user", "Thanks.")]
        assert (found.channels, found.skipped) == (["c"], {chats.OTHER_BRANCHES: 1})


def test_an_agents_run_becomes_its_calls_results_and_reply(read):
    parts = [
        {"type": "think", "think": "I need the table."},
        {
            "type": "tool_call",
            "tool_call": {"id": "k", "name": "tides", "args": "{}", "output": "6"},
        },
        None,
        {"type": "text", "text": {"value": "At six."}},
    ]
    messages = [
        BRANCHES[0],
        message("a1", "u1", "", 2, content=parts),
        message("u2", "a1", "Again?", 3),
        message("a2", "u2", "Error: 429", 4, error=True),
    ]
    found = read({"conversationId": "c", "messages": messages})

    assert found.texts == ["Low tide?", "", "6", "At six.", "Again?"]
    assert found.calls == ["tides"]
    assert found.skipped == {"errors that stood in place of a reply": 1}
