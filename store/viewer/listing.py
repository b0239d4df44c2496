"""The list of conversations."""

from sqlalchemy import Connection
from starlette.responses import Response

from store.db.analytics import conversations as queries
from store.db.analytics import people
from store.db.analytics.conversations import Order
from store.db.analytics.selection import Selection
from store.errors import InvalidInputError
from store.viewer.visits import PageVisit

_ORDERS: dict[Order, str] = {
    "newest": "Latest activity",
    "oldest": "Longest quiet",
    "longest": "Most messages",
    "dearest": "Highest cost",
    "tokens": "Most tokens",
    "title": "Title",
}


def conversations(visit: PageVisit) -> Response:
    try:
        order, number = visit.choice("sort", list(_ORDERS)), visit.number("page", 1) or 1
        selection = visit.selection()
    except InvalidInputError as error:
        return visit.page("conversations", 400, problem=str(error), orders=_ORDERS)
    found = visit.read(_gather, selection, order, number)
    return visit.page(
        "conversations", problem=None, orders=_ORDERS, selection=selection, number=number, **found
    )


def _gather(conn: Connection, selection: Selection, order: Order, number: int) -> dict[str, object]:
    """From one snapshot, so that the rows add up to the total while the bot runs."""
    listed, has_more = queries.page(conn, selection, order, number)
    return {
        "conversations": listed,
        "has_more": has_more,
        "total": queries.total(conn, selection, order),
        "names": people.names(conn, selection.people.everyone) if selection.people else {},
    }


def totals(visit: PageVisit) -> Response:
    """The size and cost of a long conversation, which a page asks for once it has loaded.

    `bot` is the list's filter here, so the conversation is named by `of_bot` and `of_channel`.
    """
    channel = visit.channel("of_bot", "of_channel")
    counted = visit.read(queries.totals, [channel], visit.selection())
    return visit.page("totals", counted=counted[channel.id])
