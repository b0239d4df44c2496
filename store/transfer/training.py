"""Conversations as Chat Completions requests, one to a line, for fine-tuning and evals."""

import json
from typing import IO

from sqlalchemy import Connection

from store import inputs
from store.context import loading
from store.context.request import Request
from store.db.transfer import flat
from store.db.transfer.dumps import ExportFilter
from store.progress import Progress

# A budget that every conversation fits, and a model that stands for OpenAI's own rules.
_WHOLE = Request(max_tokens=inputs.MAX_COUNT, model="gpt-4.1", keeps_reasoning=True)


def write_conversations(
    conn: Connection, bot: str, wanted: ExportFilter, out: IO[str], progress: Progress | None
) -> int:
    """The filter chooses conversations, and each is written whole. Returns how many messages."""
    count = 0
    for key in flat.conversations(conn, bot, wanted):
        context = loading.load(conn, bot, key, _WHOLE)
        if context.messages:
            # In ASCII, because some readers take U+2028 for the end of a line.
            out.write(json.dumps({"messages": context.for_openai()}) + "\n")
            count += len(context.messages)
            if progress:
                progress("Exporting", count)
    return count
