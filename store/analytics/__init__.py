"""The report: one page of HTML about a bot's history."""

from store.db.analytics import figures
from store.db.analytics.selection import Selection
from store.db.engine.database import Database
from store.errors import MissingExtraError


def report(database: Database, selection: Selection) -> str:
    """A page that needs no other file and no network. This blocks."""
    try:
        from store.analytics import page
    except ModuleNotFoundError as error:
        raise MissingExtraError("report") from error
    return page.render(database.read(figures.gather, selection).result())
