"""Run this twice. The second run finds what the first one said, in history.db."""

from store import SyncHistoryStore

history = SyncHistoryStore()
visits = history.stats("lobby").user_messages

history.add("lobby", "Do you remember me?", author="Ada")
reply = f"Yes. This is visit number {visits + 1}." if visits else "No, we have not met."
history.add("lobby", reply, role="assistant")

for message in history.context("lobby", max_messages=8).for_openai():
    print(message)
