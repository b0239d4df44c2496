"""Programs that several processes run on one channel."""

from store import HistoryStore
from tests.db.engine.writers import PRICES
from tests.support.exchanges import reply


async def converse_and_change(report, url, name, rounds):
    """Reports each acknowledged text with its fate: kept, erased, or edited to another text."""
    async with HistoryStore(url, prices=PRICES) as history:
        for number in range(rounds):
            tag = f"{name}.{number}"
            asked = await history.add("c", f"ask {tag}", message_id=tag, author_id=tag)
            await history.add("c", "Every process gets this.", message_id=f"shared {number}")
            await history.add_response("c", reply(f"call {tag}", tag), reply_to=tag)
            await history.add_tool_result("c", tag, f"result {tag}")
            answer = await history.add_response("c", reply(f"answer {tag}"), reply_to=tag)
            texts = [f"{kind} {tag}" for kind in ("ask", "call", "result", "answer")]
            if number % 4 == 1:
                assert await history.edit("c", asked, f"edited {tag}")
                texts[0] = f"edited {tag}"
            elif number % 4 == 2:
                await history.forget(author_id=tag, scrub=False)
                texts = []
            elif number % 4 == 3:
                await history.rewind("c", answer)
            report(texts)
