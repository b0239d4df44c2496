"""The page of facts about people."""

from starlette.responses import Response

from store.db.analytics import facts as queries
from store.db.analytics import people
from store.db.analytics.people import Person
from store.viewer.visits import PageVisit


def facts(visit: PageVisit) -> Response:
    number, meant = visit.number("page", 1) or 1, visit.people("person")
    rows, has_more = visit.read(queries.page, visit.bot, visit.text("person"), meant, number)
    listed = [(Person(row.bot, row.author_id), row) for row in rows]
    names = visit.read(people.names, [who for who, _ in listed])
    return visit.page("facts", facts=listed, names=names, number=number, has_more=has_more)
