"""Six invented weeks of a community's bot, for the report's picture.

python -m tests.support.invented demo.db
"""

import random
import sys
from datetime import UTC, datetime, timedelta

import time_machine

from store import SyncHistoryStore

START = datetime(2026, 10, 5, 9, tzinfo=UTC)
NAMES = ["Amara", "Bruno", "Chen", "Dalia", "Emil", "Farah", "Goran", "Hana", "Ines", "Jonas"]
CHANNELS = {"help": 9, "general": 6, "billing": 4, "api": 3, "showcase": 2, "off-topic": 1}
MODELS = {"claude-sonnet-4-5": 5, "claude-haiku-4-5": 4, "claude-opus-4-5": 1}
FAILURE_RATES = {"search_docs": 0.02, "find_order": 0.14, "open_ticket": 0.06, "get_status": 0.0}
LEFT_WAITING = [
    "I was charged twice for October. Could someone take a look?",
    "Is there a way to export all my projects at once?",
    "The invite link says it has expired, can you send a new one?",
]


def invent(url):
    dice = random.Random(1)
    with SyncHistoryStore(url, bot="helpdesk") as history:
        for day in range(42):
            with time_machine.travel(START + timedelta(day), tick=False):
                busyness = (22 + day * 0.8) * (0.5 if day % 7 > 4 else 1) * dice.uniform(0.8, 1.2)
                for _ in range(int(busyness)):
                    exchange(history, dice, day)
        for who, text in enumerate(LEFT_WAITING):
            at = START + timedelta(days=41 - who, minutes=dice.randrange(600))
            history.add(f"dm-{1000 + who}", text, author=NAMES[who], author_id=who, dm=True, at=at)


def exchange(history, dice, day):
    who = int(dice.expovariate(1 / (14 + day)))
    (channel,) = dice.choices(list(CHANNELS), CHANNELS.values())
    (model,) = dice.choices(list(MODELS), MODELS.values())

    def answer(block):
        size = dice.randrange(4000, 16000)
        cached = int(size * dice.uniform(*((0.1, 0.4) if day < 16 else (0.65, 0.95))))
        usage = {"input_tokens": size - cached, "cache_read_input_tokens": cached}
        usage["output_tokens"] = dice.randrange(80, 600)
        reply = {"type": "message", "role": "assistant", "model": model, "content": [block]}
        history.add_response(channel, reply | {"usage": usage})

    for _ in range(dice.randrange(1, 4)):
        history.add(channel, "A question", author=NAMES[who % len(NAMES)], author_id=who)
    if dice.random() < 0.3:
        tool = dice.choice(list(FAILURE_RATES))
        answer({"type": "tool_use", "id": "call", "name": tool, "input": {}})
        if dice.random() > 0.01:
            failed = dice.random() < FAILURE_RATES[tool]
            history.add_tool_result(channel, "call", "A result", is_error=failed)
    answer({"type": "text", "text": "An answer"})


if __name__ == "__main__":
    invent(sys.argv[1])
