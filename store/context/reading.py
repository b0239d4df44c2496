"""Reading as many of a channel's steps as a window needs, however long the channel is.

This needs no snapshot. One statement nearly always gives all that is needed, and a message or a
file that another process removes before a second one is simply missing.
"""

from dataclasses import replace

from sqlalchemy import Connection

from store import sizes, tokens
from store.context.budget import Budget
from store.context.headings import Headings
from store.context.request import Request
from store.context.steps import Origin, Step, arrange
from store.context.window import choice, forms
from store.context.window.choice import Stretch, StretchTooShortError, Window
from store.db.memory import pages, quotes
from store.db.messages.tail import END, Stored
from store.reasoning import may_have_reasoning
from store.values import Message

# Tokens that cost little to read. A context has its messages whole unless they are far beyond this.
_CHEAP = 20_000
_PINS = 200  # the most pinned calls and results that are made whole steps
_FURTHER = 2  # each further read goes this many times as far back


class Reader:
    """A channel's `page` of rows, which is None if there is no such channel, and the `bot`'s."""

    def __init__(self, conn: Connection, bot: str, key: str, request: Request) -> None:
        tokens.wait()
        self._conn, self._names = conn, (bot, key, request.for_author)
        # A stored system prompt would take more, and is not known yet.
        fixed = sizes.preamble_tokens(request.system or "", request.tools)
        huge = 2 * request.max_tokens + _CHEAP
        self._reach = pages.Reach(
            tokens=request.max_tokens + request.max_tokens // 32,
            fixed=min(fixed, request.max_tokens),
            messages=request.max_messages + 8 if request.max_messages else END,
            before=request.before or END,
            stale=END if request.max_chars else 2 * huge,
            huge=huge,
            side=max(4 * request.max_tokens, request.max_chars or 0),
        )
        self._read()
        # Hidden messages may fill the reach, and the budget depends on the newest visible one.
        while (page := self.page) and page.earlier and not _has_newest(page):
            self._read_further()

    def window(self, request: Request, budget: Budget, summary: str | None) -> Window:
        """Choose a window, and read more for as long as that turns out to need more."""
        while True:
            try:
                chosen = choice.choose(self._stretch(request, budget), budget, summary)
            except StretchTooShortError:
                self._read_further()
                continue
            if not (lacking := self._unread and self._unread_in(chosen)):
                return chosen
            self._add(lacking)

    def _read_further(self) -> None:
        size, count = self._reach.tokens, self._reach.messages
        self._reach = self._reach._replace(tokens=size * _FURTHER, messages=count * _FURTHER)
        self._read()

    def _read(self) -> None:
        self.page, self.bot = pages.read(self._conn, *self._names, self._reach)
        self._unread: set[int] = set()
        if self.page:
            others = [stored.message for stored in self.page.log if stored.message.role != "user"]
            if self.page.earlier and others:
                self._complete_steps(self.page, others)
            if any(message.role == "tool" for message in others):
                self._note_unread(self.page.log)

    def _complete_steps(self, page: pages.Page, said: list[Message]) -> None:
        """Read the calls and results that belong with a pin, or with a result of a slow tool."""
        wanted = [message.seq for message in said if message.pinned and message.format][-_PINS:]
        is_late = said[-1].role == "tool" and not any(
            message.role == "assistant" and message.seq > page.floor for message in said
        )
        if wanted := [*wanted, said[-1].seq] if is_late else wanted:
            seqs = pages.step_seqs(self._conn, page.channel_id, wanted)
            self._add({seq for seq in seqs if seq > page.reset_seq} - {m.seq for m, *_ in page.log})

    def _note_unread(self, log: list[Stored]) -> None:
        """Give each result that was left unread its note for a text, and its reply's question."""
        question = None
        for index, (message, *_, answers) in enumerate(log):
            if message.role == "assistant":
                question = message.question_seq
            elif answers and not message.text:
                self._unread.add(message.seq)
                note = forms.cleared_note(Origin(message.seq, message.tokens - sizes.TOOL_TOKENS))
                unread = replace(message, text=note, content=note, question_seq=question)
                log[index] = log[index]._replace(message=unread)

    def _unread_in(self, chosen: Window) -> set[int]:
        return self._unread & {m.seq for s in chosen.steps if not s.cleared for m in s.messages}

    def _add(self, seqs: set[int]) -> None:
        assert self.page
        found = pages.by_seq(self._conn, self.page.channel_id, self._names[1], seqs, self._reach)
        found += [stored for stored in self.page.log if stored.message.seq not in seqs]
        self.page.log = sorted(found, key=lambda stored: stored.message.seq)
        self._unread -= seqs

    def _stretch(self, request: Request, budget: Budget) -> Stretch:
        if not (page := self.page):
            return Stretch([])
        steps = arrange(
            page.log,
            group=not page.is_dm,
            max_chars=request.max_chars,
            media_room=budget.room if request.media else 0,
            headings=self._headings(page, page.log, request),
            floor=page.floor,
        )
        if not request.keeps_reasoning:
            _drop_earlier_reasoning(steps)
        first = next((i for i, step in enumerate(steps) if step.seq > page.floor), len(steps))
        return Stretch(steps, first, not page.earlier, not page.is_dm)

    def _headings(self, page: pages.Page, log: list[Stored], request: Request) -> Headings | None:
        quoted = None
        if request.quote_replies:
            channel = page.channel_id, page.reset_seq
            quoted = quotes.answered_by(self._conn, *channel, log, request.max_chars)
        elif request.timestamps is None:
            return None
        return Headings(request.timestamps, quoted)


def _has_newest(page: pages.Page) -> bool:
    return bool(page.log) and page.log[-1].message.seq > page.floor


def _drop_earlier_reasoning(steps: list[Step]) -> None:
    """Only a tool run that is still under way has a use for a reply's `<think>` text."""
    is_open = True
    for index in range(len(steps) - 1, -1, -1):
        step = steps[index]
        if step.role != "assistant" or (is_open := is_open and bool(step.results)):
            continue
        if not step.plain or may_have_reasoning(step.messages[0].text):
            steps[index] = forms.without_tagged_reasoning(step)
