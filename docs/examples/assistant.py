"""A personal assistant that remembers you from one chat to the next.

    python assistant.py --model MODEL --chat monday "I am allergic to peanuts."
    python assistant.py --model MODEL --chat friday "Suggest a recipe."

It needs `pip install openai`, and $OPENAI_API_KEY or, for a local server, $OPENAI_BASE_URL too.
"""

import argparse

from openai import OpenAI

from store import SyncHistoryStore
from store.embedders import openai_embedder

SYSTEM = (
    "You are a personal assistant. When you learn something lasting about the person, remember "
    "it. Search the history before you say that you do not know."
)
MAX_STEPS = 8


def answer(history, client, model, person, chat, text):
    channel = f"{person}/{chat}"
    history.set_channel(channel, owner_id=person)  # so that their private facts may show here
    history.add(channel, text, author=person, author_id=person)
    tools = history.memory_tools(channel, author_id=person)
    for _ in range(MAX_STEPS):
        context = history.context(
            channel,
            system=SYSTEM,
            tools=tools.for_openai(),
            model=model,
            for_author=person,
            recall=text,
        )
        response = client.chat.completions.create(
            model=model, messages=context.for_openai(), tools=tools.for_openai()
        )
        reply = history.add_response(channel, response, context=context)
        if not reply.tool_calls:
            return reply.text
        for call in reply.tool_calls:
            history.add_tool_result(channel, call.id, tools.run(call))
    return "I could not finish that."


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text")
    parser.add_argument("--model", required=True)
    parser.add_argument("--embeddings", metavar="MODEL", help="to recall by meaning too")
    parser.add_argument("--person", default="me")
    parser.add_argument("--chat", default="main")
    parser.add_argument("--db", help="by default $HISTORY_STORE_URL, then history.db")
    options = parser.parse_args(arguments)

    with OpenAI() as client:
        embedder = openai_embedder(client, options.embeddings) if options.embeddings else None
        with SyncHistoryStore(options.db, embedder=embedder) as history:
            print(
                answer(history, client, options.model, options.person, options.chat, options.text)
            )


if __name__ == "__main__":
    main()
