"""Invented conversations of a shop's helpdesk, for the viewer's picture.

python -m tests.support.invented_chats demo.db
"""

import json
import sys
from datetime import timedelta

import time_machine

from store import SyncHistoryStore
from tests.support import invented

PROMPT = "You work at a shop's helpdesk. Be brief and kind. " * 180
ORDER = {"order": "A-20417", "status": "in transit", "carrier": "Nordpost", "due": "2026-11-18"}
ANSWER = """\
Your desk is **on its way** and is due on Wednesday. You were charged twice:

| Charge | Date | Amount |
|---|---|--:|
| `ch_81f2` | 9 Nov | €349.00 |
| `ch_81f9` | 9 Nov | €349.00 |

The refund did not go through, so I have passed it on to the billing team."""
SHORT = [
    (
        "Export all projects",
        "Is there a way to export all my projects at once?",
        "Yes, under *Settings*.",
    ),
    ("Expired invite", "The invite link says it has expired.", "I have sent a new one."),
    ("Change of address", "Can my desk go to the office instead?", "Done. It will arrive there."),
]


def invent(url):
    invented.invent(url)
    start = invented.START + timedelta(days=42)
    with SyncHistoryStore(url, bot="helpdesk") as history, time_machine.travel(start) as clock:

        def reply(channel, blocks, stop_reason, size, seconds):
            context = history.context(channel, system=PROMPT)
            clock.shift(seconds)
            usage = {"input_tokens": context.tokens - 2048, "cache_read_input_tokens": 2048}
            usage["output_tokens"] = size
            response = {"type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
            response |= {"content": blocks, "stop_reason": stop_reason, "usage": usage}
            return history.add_response(channel, response, context=context)

        def ask(who, title, text):
            clock.shift(1500)
            channel = f"chat-{7300 + who}"
            history.set_channel(channel, title=title, owner_id=4000 + who)
            history.add(channel, text, author=invented.NAMES[who], author_id=4000 + who, dm=True)
            return channel

        for who, (title, question, answer) in enumerate(SHORT, 4):
            reply(
                ask(who, title, question), [{"type": "text", "text": answer}], "end_turn", 40, 1.1
            )

        channel = ask(
            0, "Charged twice for a desk", "Where is order A-20417? I think I paid twice."
        )
        thought = {"type": "thinking", "thinking": "Find the order, then refund.", "signature": "x"}
        calls = [
            {"type": "tool_use", "id": f"toolu_0{number}", "name": name, "input": arguments}
            for number, name, arguments in [
                (1, "find_order", {"order": "A-20417"}),
                (2, "refund", {"charge": "ch_81f9"}),
            ]
        ]
        reply(channel, [thought, *calls], "tool_use", 142, 2.4)
        history.add_tool_result(channel, "toolu_01", json.dumps(ORDER))
        history.add_tool_result(channel, "toolu_02", "Over €200 needs approval.", is_error=True)
        answer = reply(channel, [{"type": "text", "text": ANSWER}], "end_turn", 96, 1.8)
        history.annotate(answer, {"feedback": "up"})


if __name__ == "__main__":
    invent(sys.argv[1])
