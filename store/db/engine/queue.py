"""Which calls may run now.

- A call on a channel waits for the earlier calls on that channel, and on no other.
- A read of all channels waits for the earlier writes, but not for one that is stalled.
- A job that changes all channels, such as an erasure, waits for every earlier call.
"""

import itertools
import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from store.db.engine.waiting import Pending

# A long read lasts as long as its caller likes, so it must leave connections for the others.
Role = Literal["read", "long_read", "write", "job"]

_GROUP = 256  # the most writes that share a commit
# A read or a job that takes longer than this many seconds lets the calls behind it go ahead.
GIVE_WAY_AFTER = 1.0
# A call that has got no further for this many seconds is stalled, as on a locked channel.
STALLED_AFTER = 0.25
_NO_CHANNEL = ""  # the key under which the writes that belong to no channel keep their order


class CallOrder(NamedTuple):
    """Where a call queues: on some channels or, with no `keys`, on all of a bot's channels."""

    bot: str
    keys: tuple[str, ...]
    blocks_later: bool
    may_be_overtaken: bool  # after `GIVE_WAY_AFTER`. A write never is


@dataclass(eq=False, slots=True)
class Call:
    """`work` takes a worker's `Link`. A job has no connection, and makes calls of its own."""

    role: Role
    work: Callable[[Any], Any]
    owner: object
    timeout: float  # the seconds that one wait may take
    order: CallOrder | None = None
    in_transaction: bool = True
    needs: Sequence["Call"] = ()  # jobs that must succeed first
    # Counting a long text, an upgrade or a VACUUM is not a wait for the database. While such a call
    # runs, the timeouts of those that wait for it do not.
    pauses_timeouts: bool = False
    outcome: Pending[Any] = field(default_factory=Pending)
    number: int = 0  # counts up in the order in which calls were made
    deadline: float = 0
    moved_at: float = 0  # when it, or the calls before it, last got further
    is_running: bool = False
    waits_for: int = 0  # how many calls
    followers: list["Call"] = field(default_factory=list)  # those that wait for it
    needed_by: list["Call"] = field(default_factory=list)  # those that also fail if it fails


class _Barrier:
    """Holds calls back until all the members that came before them have left.

    It compares their numbers, where a link from each member to each call would take n² steps.
    """

    def __init__(self) -> None:
        self.members: OrderedDict[Call, None] = OrderedDict()
        self.held: deque[Call] = deque()

    def hold(self, call: Call) -> None:
        if self.members:
            self.held.append(call)
            call.waits_for += 1

    def remove(self, member: Call) -> list[Call]:
        """Gives the calls that this lets through."""
        self.members.pop(member, None)
        passed = []
        while self.held and not (self.members and self.oldest.number < self.held[0].number):
            passed.append(self.held.popleft())
        return passed

    @property
    def oldest(self) -> Call:
        return next(iter(self.members))


class _BotCalls:
    """One bot's calls that later ones may have to wait for."""

    def __init__(self) -> None:
        self.last: dict[str | None, Call] = {}  # by channel. None: a job on all of them
        self.every_call = _Barrier()
        self.moving_writes = _Barrier()

    def add(self, call: Call, order: CallOrder) -> None:
        keys = _keys(call, order)
        for key in (*keys, None):
            if earlier := self.last.get(key):
                earlier.followers.append(call)
                call.waits_for += 1
        if not keys:
            (self.every_call if order.blocks_later else self.moving_writes).hold(call)
        if order.blocks_later:
            self.last.update(dict.fromkeys(keys or [None], call))
            self.every_call.members[call] = None
            if call.role != "read":
                self.moving_writes.members[call] = None

    def remove(self, call: Call, order: CallOrder) -> list[Call]:
        """Gives the calls that waited for it."""
        for key in _keys(call, order) or [None]:
            if self.last.get(key) is call:
                del self.last[key]
        followers, call.followers = call.followers, []
        return followers + self.every_call.remove(call) + self.moving_writes.remove(call)

    def held_behind_progress(self, since: float) -> list[Call]:
        """The calls at a barrier whose oldest member has got further since then."""
        barriers = [b for b in (self.every_call, self.moving_writes) if b.held]
        return [call for b in barriers if b.oldest.moved_at >= since for call in b.held]


class Queue:
    """Runs nothing itself, and relies on its engine's lock.

    With `groups_channels`, writes to different channels may share a commit.
    """

    def __init__(self, groups_channels: bool) -> None:
        self.calls: dict[Call, None] = {}  # all that have not ended, oldest first
        self.ready: dict[Role, deque[Call]] = {role: deque() for role in get_args(Role)}
        self._bots: defaultdict[str, _BotCalls] = defaultdict(_BotCalls)
        self._groups_channels = groups_channels
        self._numbers = itertools.count()
        self._checked_at = 0.0
        self._succeeded: set[CallOrder | Role] = set()  # where a call has since then

    def add(self, call: Call) -> None:
        """Queue a call behind the earlier ones, and behind the jobs whose results it needs."""
        call.number, call.moved_at = next(self._numbers), time.monotonic()
        call.deadline = call.moved_at + call.timeout
        self.calls[call] = None
        for job in call.needs:
            if job in self.calls:
                job.needed_by.append(call)
                call.waits_for += 1
            elif job.outcome.error:
                call.outcome.settle(error=job.outcome.error)
        if call.order:
            self._bots[call.order.bot].add(call, call.order)
        if not call.waits_for:
            self._admit([call])

    def take(self, role: Role) -> list[Call]:
        """The next call for a worker, with any writes that can share its commit."""
        ready, batch = self.ready[role], list[Call]()
        while ready and not (batch and not self._may_join(batch, ready[0])):
            call: Call | None = ready.popleft()
            while call:
                call.is_running, call.moved_at = True, time.monotonic()
                batch.append(call)
                # Those that wait for nothing but this call can follow it in the same transaction.
                free = (c for c in call.followers if c.waits_for == 1 and not c.outcome.is_done)
                call = next((c for c in free if self._may_join(batch, c)), None)
        return batch

    def put_back(self, batch: list[Call]) -> None:
        """Undo `take`."""
        for call in reversed(batch):
            call.is_running = False
            if not call.waits_for:
                self.ready[call.role].appendleft(call)

    def end(self, call: Call, has_succeeded: bool = False) -> None:
        """A job's outcome must be settled first, since the calls that need it share its failure."""
        if has_succeeded:
            self._succeeded.update((call.order or call.role, call.role))
        self._admit(self._remove(call))

    def check_clocks(self, too_late: Callable[[], Exception]) -> None:
        """Fail the calls that could not start in time, and let others pass the slow ones.

        The clock of a call starts anew while those before it get through, however many they are.
        """
        now = time.monotonic()
        succeeded, self._succeeded = self._succeeded, set()
        since, self._checked_at = self._checked_at, now
        moving = {call for bot in self._bots.values() for call in bot.held_behind_progress(since)}
        stalled: set[Call] = set()
        if any(c.pauses_timeouts and c.is_running and c.role == "write" for c in self.calls):
            for call in self.calls:  # they wait for work of our own, such as a VACUUM
                call.deadline = now + call.timeout
        for call in list(self.calls):
            place = call.order if call.waits_for else call.role
            is_paused = call.pauses_timeouts and not call.waits_for
            if is_paused or (not call.is_running and (call in moving or place in succeeded)):
                call.moved_at, call.deadline = now, now + call.timeout
                moving.update(call.followers, call.needed_by)
                continue
            if call in stalled or (not call.waits_for and now > call.moved_at + STALLED_AFTER):
                stalled.update(call.followers)
                if call.order:
                    self._admit(_freed(self._bots[call.order.bot].moving_writes.remove(call)))
            if _gives_way(call, now):
                self._admit(self._let_others_pass(call))
            if not call.is_running and not call.outcome.is_done and now > call.deadline:
                call.outcome.settle(error=too_late())
                if not call.waits_for:
                    self.ready[call.role].remove(call)
                    self.end(call)

    def _may_join(self, batch: list[Call], call: Call) -> bool:
        first = batch[0]
        return (
            first.role == call.role == "write"
            and bool(first.order and first.in_transaction and call.order and call.in_transaction)
            and (self._groups_channels or call.order == first.order)
            and len(batch) < _GROUP
        )

    def _admit(self, calls: list[Call]) -> None:
        """These wait for nothing more. One that has failed meanwhile only frees its followers."""
        for call in calls:
            if call.outcome.is_done:
                calls += self._remove(call)
            elif not call.is_running:
                call.moved_at = time.monotonic()
                call.deadline = max(call.deadline, call.moved_at + call.timeout / 20)
                self.ready[call.role].append(call)

    def _remove(self, call: Call) -> list[Call]:
        """Gives the calls that waited for nothing else."""
        del self.calls[call]
        needed_by, call.needed_by = call.needed_by, []
        if call.outcome.error:
            for waiting in needed_by:
                waiting.outcome.settle(error=call.outcome.error)
        return self._let_others_pass(call) + _freed(needed_by)

    def _let_others_pass(self, call: Call) -> list[Call]:
        """Gives the calls that waited for nothing else."""
        return _freed(self._bots[call.order.bot].remove(call, call.order)) if call.order else []


def _keys(call: Call, order: CallOrder) -> tuple[str, ...]:
    return order.keys or ((_NO_CHANNEL,) if call.role == "write" else ())


def _gives_way(call: Call, now: float) -> bool:
    """A job on all channels does even while it waits, or one locked channel would stall all."""
    if call.role == "write" or not (call.order and call.order.may_be_overtaken):
        return False
    is_slow = now > call.moved_at + min(GIVE_WAY_AFTER, call.timeout / 2)
    return is_slow and (call.is_running or not call.order.keys)


def _freed(waiting: list[Call]) -> list[Call]:
    """Each of these waits for one call less. Gives those that now wait for none."""
    free = []
    for call in waiting:
        call.waits_for -= 1
        if not call.waits_for:
            free.append(call)
    return free
