"""An Anthropic agent with tools. Kill it at any point, and it carries on from there.

    python tool_agent.py --model MODEL "Wait 20 seconds, then add 1234 and 4321."
    python tool_agent.py --model MODEL        # finishes whatever was cut short

It needs `pip install anthropic` and $ANTHROPIC_API_KEY.
"""

import argparse
import asyncio

import anthropic

from store import MessageHistory

SYSTEM = "You are a careful assistant. Use your tools rather than guessing."


async def add(a, b):
    return a + b


async def wait(seconds):
    await asyncio.sleep(seconds)
    return "Done."


def describe(name, description, *numbers):
    properties = {number: {"type": "number"} for number in numbers}
    schema = {"type": "object", "properties": properties, "required": list(numbers)}
    return {"name": name, "description": description, "input_schema": schema}


FUNCTIONS = {"add": add, "wait": wait}
TOOLS = [describe("add", "Add two numbers.", "a", "b"), describe("wait", "Wait.", "seconds")]


async def run_tool(call):
    print(f"[{call['name']} {call['input']}]", flush=True)
    result = {"type": "tool_result", "tool_use_id": call["id"]}
    try:
        return result | {"content": str(await FUNCTIONS[call["name"]](**call["input"]))}
    except (KeyError, TypeError) as error:
        return result | {"content": f"Bad call: {error}", "is_error": True}


async def finish(history, client):
    """Take steps until the model has answered, and give its answer.

    The last stored message alone decides each step, so resuming needs no code of its own. A tool
    that was cut short runs again. If yours must not, add a user message instead of resuming: the
    model then sees the call as interrupted.
    """
    while messages := history.messages:
        role, blocks = messages[-1]["role"], messages[-1]["content"]
        if role == "user":
            history.truncate()
            response = client.messages.create(
                model=history.model,
                max_tokens=1024,
                system=SYSTEM,
                tools=TOOLS,
                messages=history.format_for_api(),
            )
            await history.add_message("assistant", response.content, response.usage)
        elif calls := [block for block in blocks if block["type"] == "tool_use"]:
            await history.add_message("user", [await run_tool(call) for call in calls])
        else:
            return "".join(block.get("text", "") for block in blocks)
    return "There is nothing to resume. Give a task."


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", nargs="?", help="leave it out to resume")
    parser.add_argument("--model", required=True)
    parser.add_argument("--channel", default="agent")
    parser.add_argument("--db", help="by default $HISTORY_STORE_URL, then history.db")
    options = parser.parse_args()

    with anthropic.Anthropic() as client:
        history = MessageHistory(
            options.model,
            SYSTEM,
            50_000,
            client,
            channel=options.channel,
            url=options.db,
            tools=TOOLS,
        )
        if options.task:
            await history.add_message("user", options.task)
        print(await finish(history, client))


if __name__ == "__main__":
    asyncio.run(main())
