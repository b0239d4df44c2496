"""The search page."""

from itertools import chain, zip_longest

from starlette.responses import Response

from store.db.analytics import hits, people
from store.db.analytics.hits import SearchHit
from store.db.analytics.people import People
from store.db.search.scope import SearchScope
from store.search import terms
from store.values import Message
from store.viewer import markdown, markup
from store.viewer.visits import PageVisit

_PAGE = 20
_MOST = 1000  # `search` ranks no more matches than this


def search(visit: PageVisit) -> Response:
    query, channel = visit.text("q") or "", visit.asked.get("channel") or None
    limit = min(visit.number("limit", 1) or _PAGE, _MOST)
    authors, wanted = visit.people("author"), set(terms.split(query))
    # The index knows authors only by their ids. Anyone else's hits are picked from everybody's.
    without_ids = authors if authors and not authors.all_have_ids else None
    searches, is_cut_short = [], False
    for scope in _places(visit, authors) if query else ():
        asked = (_MOST if without_ids else limit) + 1
        found = visit.stores.of(scope.bot).search(
            query, channel=channel, limit=asked, author_id=scope.author_id, guild_id=scope.guild_id
        )
        if len(found) == asked:
            is_cut_short |= visit.read(hits.count, scope, channel, wanted, _MOST + 1) > _MOST
        searches.append([SearchHit(scope.bot, message) for message in found])
    best = [hit for hit in chain(*zip_longest(*searches)) if hit]  # the searches take turns
    if without_ids:
        best = visit.read(hits.written_by, without_ids, best)
    shown = visit.read(hits.described, best[:limit])
    return visit.page(
        "search",
        query=query,
        channel=channel,
        people=authors,
        names=visit.read(people.names, authors.everyone) if authors else {},
        is_narrowed=bool(channel or authors or visit.text("guild")),
        is_cut_short=is_cut_short or len(best) > limit == _MOST,
        most=_MOST,
        hits=[(hit, markup.excerpt(_readable(hit.message), wanted)) for hit in shown],
        more=min(limit * 2, _MOST) if limit < min(len(best), _MOST) else None,
    )


def _places(visit: PageVisit, authors: People | None) -> list[SearchScope]:
    """One search for each bot, or for each author who has an id."""
    guild = visit.text("guild")
    if authors and authors.all_have_ids:
        return [SearchScope(bot, guild_id=guild, author_id=id) for bot, id in authors.meant]
    bots = (
        {bot for bot, _ in authors.meant} if authors else [visit.bot] if visit.bot else visit.bots
    )
    return [SearchScope(bot, guild_id=guild) for bot in sorted(bots)]


def _readable(message: Message) -> str:
    if message.role == "tool":
        return terms.unescaped(message.text)
    return markdown.unmarked(message.text) if message.role == "assistant" else message.text
