"""The story of a context, from the request to the window.

1. `reading` asks the database for the channel's latest rows, and `steps` puts them in order.
2. `budget` takes the system prompt and the tools off `max_tokens`.
3. `window` chooses which steps are whole, short or dropped.
4. Facts and recalled messages are added, and the attachments that the window shows are read.
5. `view` holds the result, and writes it in each provider's form.
"""

from contextlib import suppress
from dataclasses import replace

from sqlalchemy import Connection

from store.context import attached, facts, recalled, speakers
from store.context.budget import Budget
from store.context.ratios import TokenRatios
from store.context.reading import Reader
from store.context.request import Request
from store.context.view import Context, Plan, context_of
from store.context.window.choice import Window
from store.db.conversations import regenerating
from store.db.directory import find_channel
from store.db.memory import pages
from store.db.messages import media
from store.errors import BudgetError
from store.memory import recall
from store.memory.facts import key_in, shown_in
from store.providers.families import without_release_date


def load(conn: Connection, bot: str, key: str, request: Request) -> Context:
    if request.regenerate is not None:
        old = request.old_reply = regenerating.old_reply(conn, bot, key, request.regenerate)
        request.before = old.after_seq + 1
    reader = Reader(conn, bot, key, request)
    plan = planned(conn, reader, key, request)
    page, shown = reader.page, {m.seq for step in plan.window.steps for m in step.messages}
    if reader.bot.facts:
        plan.facts = _facts(reader, plan)
    if request.recall:
        plan.recalled = _recalled(conn, bot, plan, shown)
    if page is None:
        return context_of(plan, 0)
    has_files = any(stored.has_files for stored in page.log)
    if has_files and (holders := attached.held(plan.window.steps)):
        read = media.originals(conn, page.channel_id, attached.worth_reading(holders, request))
        plan.window, plan.has_media = attached.filled(plan.window, holders, read), True
    latest = sum([stored.message.seq > page.floor for stored in page.log])
    return context_of(plan, page.earlier + latest - len(shown))


def planned(conn: Connection, reader: Reader, key: str, request: Request) -> Plan:
    """The window for a request, under the preference of the person whom it is for."""
    if reader.bot.preference:
        max_messages, max_tokens = reader.bot.preference
        request = replace(request, max_messages=request.max_messages or max_messages)
        if max_tokens and max_tokens < request.max_tokens:
            # A wish for less than the system prompt takes must not silence the bot.
            with suppress(BudgetError):
                smaller = replace(request, max_tokens=max_tokens)
                return _within_bytes(conn, reader, key, smaller)
    return _within_bytes(conn, reader, key, request)


def _within_bytes(conn: Connection, reader: Reader, key: str, request: Request) -> Plan:
    """For text that is beyond `max_bytes`, the budget falls in fixed steps, so the cache holds."""
    plan, max_tokens = _plan(conn, reader, key, request), request.max_tokens
    while request.max_bytes and plan.bytes_without_media > request.max_bytes:
        max_tokens = max_tokens * 3 // 4
        while max_tokens > plan.tokens * plan.budget.ratio:
            max_tokens = max_tokens * 3 // 4
        with suppress(BudgetError):
            if max_tokens:
                plan = _plan(conn, reader, key, replace(request, max_tokens=max_tokens))
                continue
        raise BudgetError(
            "The system prompt, the tools and the newest message, even shortened, take more than "
            f"{request.max_bytes} bytes. Raise max_bytes."
        )
    return plan


def _plan(conn: Connection, reader: Reader, key: str, request: Request) -> Plan:
    page = reader.page
    system = (page and page.system if request.system is None else request.system) or ""
    model = request.model or (page.model if page else None)
    known = TokenRatios(reader.bot.ratios, page.ratios if page else None, model)
    first_try = page and _first_try(conn, page, request)
    budget = Budget.of(request, system, known, first_try.ratio if first_try else None)
    if reader.bot.facts is not None:
        budget = replace(budget, reserved=budget.reserved + facts.share(budget.room))

    def choose(summary: pages.Summary | None) -> Window:
        return reader.window(request, budget, summary.text if summary else None)

    # A regenerated reply gets the summary that it first had, unless that now leaves a gap.
    summary = first_try.summary if first_try else page.summary if page else None
    window = choose(summary)
    if (
        page
        and summary != page.summary
        and window.start_seq > (summary.last_seq if summary else 0) + 1
    ):
        window = choose(summary := page.summary)

    page = reader.page  # which may have been read again
    return Plan(
        channel=key,
        channel_id=page.channel_id if page else None,
        last_seq=min(page.last_seq, (request.before or page.last_seq + 1) - 1) if page else 0,
        request=request,
        system=system,
        known=known,
        budget=budget,
        window=window,
        latest=[stored.message for stored in page.log] if page else [],
        summary_seq=summary.last_seq if summary and window.has_summary else None,
    )


def _first_try(conn: Connection, page: pages.Page, request: Request) -> pages.FirstTry | None:
    """If a reply by the same model was hidden to be regenerated, what it was made with."""
    newest = page.log[-1].message.seq if page.log else page.last_seq
    found = pages.reply_after(conn, page.channel_id, newest) if newest < page.last_seq else None
    if found is None or found.ratio is None:
        return None
    models = {without_release_date(model) for model in (request.model, found.model) if model}
    return found if len(models) < 2 else None


def _facts(reader: Reader, plan: Plan) -> str | None:
    is_private = bool(reader.page and reader.page.is_private)
    known = shown_in(reader.bot.facts or (), plan.channel_id, is_private)
    said = [step.messages[0] for step in plan.window.steps if step.role == "user"]
    name = speakers.label_of(plan.request.for_author, said)
    limit = min(facts.share(plan.budget.room), _free(plan))
    return facts.passage([(key_in(plan.channel, f.key), f.text) for f in known], limit, name)


def _free(plan: Plan) -> int:
    """The tokens that a passage may take."""
    free = plan.budget.total - plan.tokens
    if max_bytes := plan.request.max_bytes:  # allow for tokens of many bytes, such as escapes
        return min(free, (max_bytes - plan.bytes_without_media) // 16)
    return free


def _recalled(conn: Connection, bot: str, plan: Plan, shown: set[int]) -> str | None:
    request, budget, window = plan.request, plan.budget, plan.window
    if isinstance(request.recall, str) and window.lead is None:
        return None
    channel = find_channel(conn, bot, plan.channel)
    found = recall.for_context(
        conn, bot, channel, request.recall, request.meaning, shown, window.start_seq
    )
    found = [hit for hit in found if hit.channel != plan.channel or hit.seq <= plan.last_seq]
    return recalled.passage(found, min(recalled.most(budget.room), _free(plan)), request)
