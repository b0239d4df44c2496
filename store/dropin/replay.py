"""MessageHistory's requests: the messages as they were added, unless the API would reject them."""

from datetime import UTC, datetime

from store import providers
from store.context import steps
from store.context.request import Request
from store.context.window.priorities import NOTICE
from store.dropin.ledger import Ledger
from store.providers.anthropic import verbatim
from store.providers.entries import text_entry
from store.values import Block


def as_added(ledger: Ledger) -> list[Block]:
    notice = [verbatim.of_text("user", NOTICE)] if ledger.state.notice else []
    return notice + [
        verbatim.as_written(stored.message, stored.message.format) for stored in ledger.kept
    ]


def sendable(ledger: Ledger, request: Request, cache: bool = False) -> tuple[list[Block], str]:
    """The messages to send, and the request's fingerprint."""
    arranged = steps.arrange(ledger.kept, group=False)
    if arranged and ledger.kept[-1].message.role == "assistant":
        arranged[-1].results = ()  # its calls are not interrupted yet: the caller is to answer them
    notice = [text_entry("user", NOTICE)] if ledger.state.notice else []
    target = providers.Target(request.system, request.tools, None, datetime.now(UTC), cache)
    entries = [*notice, *steps.entries(arranged)]
    return verbatim.sendable(as_added(ledger), entries, target)
