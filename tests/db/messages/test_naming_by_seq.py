"""`seq=` names a message by its number in the channel, and never by a platform id."""

import pytest

from store import InvalidInputError
from tests.support.exchanges import texts


@pytest.fixture
async def lines(history):
    """Their platform ids run the other way from their seqs."""
    return [await history.add("c", f"line {n}", message_id=4 - n) for n in (1, 2, 3)]


async def test_each_verb_takes_a_seq(history, lines):
    assert await history.edit("c", content="one", seq=1)
    assert await history.edit("c", "two", seq=2)
    assert (await history.fork("c", "fork", seq=1)).messages == 1
    assert await history.rewind("c", seq=3) == 1
    assert await history.delete("c", seq=1) == 1
    assert [message.text for message in await history.recent("c")] == ["two"]
    assert await texts(history, "fork") == ["one"]
    assert await history.add("c", "redelivered", message_id=3) is None


async def test_an_unknown_seq_changes_nothing_and_keeps_no_later_message_out(history, lines):
    assert not await history.edit("c", "new", seq=4)
    assert await history.rewind("c", seq=10**30) == await history.delete("c", seq=4) == 0
    with pytest.raises(InvalidInputError, match="no visible message"):
        await history.fork("c", "fork", seq=4)
    assert (await history.add("c", "line 4", message_id=4)).seq == 4


async def test_a_message_is_named_once_and_by_a_whole_number(history, lines):
    for mistake in (
        history.rewind("c"),
        history.rewind("c", lines[0], seq=1),
        history.edit("c", 1, "new", seq=1),
        history.edit("c", seq=1),
        history.edit("c", 1),
        history.fork("c", "fork", through=1, seq=1),
        *(history.delete("c", seq=seq) for seq in ("1", True, -1, 1.0)),
    ):
        with pytest.raises(InvalidInputError):
            await mistake
    assert await history.recent("c") == lines
