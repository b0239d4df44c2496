"""How much of an incoming conversation a channel holds already, judged by what was said."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq

from sqlalchemy import Connection, Exists, exists, select

from store.db.directory import ChannelState
from store.db.messages import media
from store.db.rows import import_runs, messages
from store.db.transfer.incoming import IncomingRow, digest
from store.db.transfer.spool import RunningDigest

# One message in common may well be chance.
_MIN_OVERLAP = 2
# After a reset, people do say the same few things again.
_MIN_OVERLAP_AFTER_OPENING = 4


@dataclass
class Overlap:
    """System messages are set apart, since bots pin one in front of a window that moves on."""

    held: int  # how many of the incoming messages, from the first, are stored
    system: set[bytes]
    is_older: bool  # the incoming ones end where the stored ones begin


class _Hashes:
    """A series of messages, as hashes that compare more or less of each."""

    def __init__(self) -> None:
        self.exact, self.texts, self.times = array("q"), array("q"), array("q")

    def add(self, content: bytes, author: str | None, at: str | None) -> None:
        self.exact.append(hash((content, author, at)))
        self.texts.append(hash(content))
        self.times.append(hash(at) if at else 0)


def _is_imported(channel_id: int) -> Exists:
    return exists().where(
        import_runs.c.channel_id == channel_id,
        import_runs.c.channel_id == messages.c.channel_id,
        messages.c.seq.between(import_runs.c.first_seq, import_runs.c.last_seq),
    )


def has_live_messages(conn: Connection, channel_id: int) -> bool:
    live = select(messages.c.seq).where(messages.c.channel_id == channel_id)
    return conn.scalar(live.where(~_is_imported(channel_id)).limit(1)) is not None


def measure(
    conn: Connection, channel: ChannelState, incoming: Iterable[IncomingRow], is_whole: bool = False
) -> Overlap:
    """An earlier import must match exactly. Live messages match by text alone, as a bot's own
    dict and the store each took their own time and spelling of the author."""
    earlier = set(conn.scalars(select(import_runs.c.digest).filter_by(channel_id=channel.id)))
    new, running, read_before = _Hashes(), RunningDigest(), 0
    for message in incoming:
        if message.row["role"] != "system":
            new.add(message.digest, message.row["author"], message.row["sent_at"])
        # A log that has only grown starts as an earlier import did, whatever was deleted since.
        running.add(message.digest, message.row["sent_at"], message.row["message_id"])
        if running.so_far() in earlier:
            read_before = len(new.texts)

    imported, everything, system = _Hashes(), array("q"), set()
    m = messages.c
    query = select(m.role, m.text, m.blocks, m.author, m.sent_at, _is_imported(channel.id))
    query = query.where(m.channel_id == channel.id)
    if channel.last_seq > 1000:
        query = query.execution_options(yield_per=1000)
    for role, text, blocks, author, at, is_imported in conn.execute(query.order_by(messages.c.seq)):
        content = digest(role, text, None if text else media.original(conn, channel.id, blocks))
        if role == "system":
            system.add(content)
            continue
        everything.append(hash(content))
        if is_imported:
            imported.add(content, author, at and at.isoformat())

    held = max(read_before, _held(imported.exact, new.exact))
    if is_whole and not held:
        held = _held_despite_changes(imported, new)
    if len(imported.exact) < len(everything):
        in_live = _held(everything, new.texts)
        held = max(held, in_live if in_live >= min(_MIN_OVERLAP, len(new.texts)) else 0)
    return Overlap(held, system, not held and continued(new.exact, imported.exact) >= _MIN_OVERLAP)


def _held_despite_changes(old: _Hashes, new: _Hashes) -> int:
    """For a product's newer export, in which messages have since been edited or deleted.

    Messages are matched by their times. Without times, the two must start alike, and they are
    matched by what they say.
    """
    if all(new.times) and not set(old.texts).isdisjoint(new.texts):
        stored, incoming = iter(old.times), new.times
    elif old.exact[:_MIN_OVERLAP] == new.exact[:_MIN_OVERLAP]:
        stored, incoming = iter(old.exact), new.exact
    else:
        return 0
    # Each `in` reads the stored ones on from where the last match was found.
    return sum(takewhile(bool, (message in stored for message in incoming)))


def _held(old: Sequence[int], new: Sequence[int]) -> int:
    """As `continued`, also for a bot that pins its opening exchange in front of the window."""
    held = continued(old, new)
    pinned = sum(takewhile(bool, map(eq, old, new)))
    if held or not pinned:
        return held
    shared = new[pinned : pinned + continued(old[pinned:], new[pinned:])]
    moved_on = len(set(shared)) >= _MIN_OVERLAP_AFTER_OPENING and old[-len(shared) :] == shared
    return pinned + len(shared) if moved_on else 0


def continued(old: Sequence[int], new: Sequence[int]) -> int:
    """The length of the longest start of `new` that `old` ends with, or all if `old` holds it.

    This is Knuth, Morris and Pratt's search, which stays linear when messages repeat.
    """
    fallback = array("i", [0]) * (len(new) + 1)

    def extend(matched: int, item: int) -> int:
        while matched and new[matched] != item:
            matched = fallback[matched]
        return matched + (new[matched] == item)

    for length in range(2, len(new) + 1):
        fallback[length] = extend(fallback[length - 1], new[length - 1])
    matched = 0
    for item in old:
        if matched == len(new):
            break
        matched = extend(matched, item)
    return matched
