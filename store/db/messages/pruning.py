"""What the drop-in classes keep with a channel: where pruning stands, and a list's order."""

import json
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from sqlalchemy import Connection, select

from store.db.directory import ChannelState, find_channel, id_of
from store.db.messages import tail
from store.db.messages.tail import Stored
from store.db.rows import channels


class Cost(NamedTuple):
    """The tokens that the reply at `seq` added, with the messages that led up to it."""

    seq: int
    input: float
    output: int


@dataclass
class State:
    """Numbers only, so that an erasure has nothing to look for here."""

    start: int = 0  # messages up to here are pruned
    notice: bool = False  # whether the notice stands for them
    costs: list[Cost] = field(default_factory=list)
    system_checksum: int | None = None
    system_tokens: float = 0
    order: list[int] = field(default_factory=list)  # the seqs of a rearranged list
    ordered_through: int = 0  # the channel's last seq when that order was saved


def saved(conn: Connection, channel: ChannelState) -> State:
    text = conn.scalar(select(channels.c.pruning).filter_by(id=channel.id))
    state = State(**json.loads(text or "{}"))
    state.costs = [Cost(*cost) for cost in state.costs]
    return state


def load(conn: Connection, bot: str, key: str, *, lock: bool = False) -> tuple[State, list[Stored]]:
    """The state as it was saved, moved up to any reset, and the messages after its start."""
    channel = find_channel(conn, bot, key, lock=lock)
    if channel is None:
        return State(), []
    state = saved(conn, channel)
    if channel.reset_seq > state.start:
        state.start, state.notice = channel.reset_seq, False
    visible = tail.stored(conn, bot, key, max(channel.last_seq - state.start, 0), "not system")
    return state, [
        each._replace(after_seq=None) for each in visible if each.message.seq > state.start
    ]


def save(conn: Connection, bot: str, key: str, state: State) -> None:
    """The channel must have been locked since before `load`."""
    encoded = json.dumps(asdict(state) | {"notice": int(state.notice)}, separators=(",", ":"))
    conn.execute(channels.update().filter_by(id=id_of(conn, bot, key)), {"pruning": encoded})
