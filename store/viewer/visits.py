"""One request for a page: what it asks for, links that lead on from it, and its answer."""

import re
from collections.abc import Sequence
from datetime import date, datetime
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlencode

import jinja2
from sqlalchemy import Row
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse

from store import inputs
from store.analytics import formats
from store.db.analytics import days, people, transcripts
from store.db.analytics.people import People
from store.db.analytics.periods import Period
from store.db.analytics.selection import Selection, Unknown
from store.errors import InvalidInputError
from store.viewer import markdown, markup
from store.viewer.site import PageStores, Site

Choice = TypeVar("Choice", bound=str)

_WHOLE_NUMBER = re.compile("[0-9]{1,15}")
_UNKNOWN: list[Unknown] = ["model", "person"]

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("store.viewer", "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= formats.FILTERS | {
    # Rows are added up here, and 24 chats at "$0.01" would not come to their $0.34.
    "dollars": partial(formats.dollars, fine_below=1),
    "markdown": markdown.rendered,
    "unmarked": markdown.unmarked,
    "marked": markup.marked,
    "ends": markup.ends,
    "indented": markup.indented,
    "hue": markup.hue,
    "block_name": formats.block_name,
}


class PageVisit:
    def __init__(self, site: Site, request: Request) -> None:
        self.site = site
        self.stores = PageStores(site.url)
        self.read = self.stores.read
        self.path = request.url.path
        self.asked = {name: inputs.clean(value) for name, value in request.query_params.items()}

    @property
    def bots(self) -> list[str]:
        return self.stores.bots

    # What is asked for

    def text(self, name: str) -> str | None:
        return self.asked.get(name, "").strip() or None

    def number(self, name: str, least: int = 0) -> int | None:
        if (text := self.text(name)) is None:
            return None
        if not _WHOLE_NUMBER.fullmatch(text) or int(text) < least:
            raise InvalidInputError(f"{name} must be a whole number, {least} or more.")
        return int(text)

    def day(self, name: str) -> date | None:
        try:
            return date.fromisoformat(text) if (text := self.text(name)) else None
        except ValueError:
            raise InvalidInputError(f"'{name}' must be a day such as 2026-03-01.") from None

    def choice(self, name: str, choices: Sequence[Choice]) -> Choice:
        """The first is the default."""
        for choice in choices:
            if self.text(name) in (None, choice):
                return choice
        raise InvalidInputError(f"{name} must be one of: {', '.join(choices)}.")

    @property
    def bot(self) -> str | None:
        """None: all of them."""
        only = self.bots[0] if len(self.bots) == 1 else None
        return self.asked.get("bot", self.site.bot) or only

    def period(self) -> Period:
        """The days `from` and `to`, or else the last so many `days`, or else all time."""
        first, last = self.day("from"), self.day("to")
        if first and last and first > last:
            raise InvalidInputError(f"The period ends on {last}, before it begins on {first}.")
        if not (first or last) and self.text("days") != "all" and (count := self.number("days", 1)):
            return Period.of_last(count, self.site.zone)
        return Period(first, last, self.site.zone)

    def people(self, name: str) -> People | None:
        """Whom this parameter means, among the chosen bots' people."""
        if not self.text(name):
            return None
        return self.read(people.find, [self.bot] if self.bot else self.bots, self.asked[name])

    def selection(self) -> Selection:
        return Selection(
            self.bot,
            self.period(),
            self.people("person"),
            guild_id=self.asked.get("guild") or None,
            owner_id=self.asked.get("owner") or None,
            model=self.asked.get("model") or None,
            unknown=self.choice("unknown", _UNKNOWN) if self.text("unknown") else None,
        )

    def channel(self, bot: str = "bot", key: str = "channel") -> Row[Any]:
        """The conversation that these two parameters name."""
        named = self.asked.get(bot) or self.bot or "default", self.asked.get(key, "")
        if found := self.read(transcripts.channel_row, *named):
            return found
        raise HTTPException(404, "There is no such conversation. It may have been erased.")

    # The answer

    @property
    def kept(self) -> dict[str, str]:
        """The bot that links pass on. Opening a bot's conversation does not choose that bot."""
        is_chosen = "bot" in self.asked and not self.asked.get("channel")
        return {"bot": self.asked["bot"]} if is_chosen else {}

    def link(self, path: str, /, **parameters: object) -> str:
        given = {name: value for name, value in parameters.items() if value is not None}
        return f"{path}?{urlencode(self.kept | given | {'token': self.site.token})}"

    def link_with(self, path: str | None = None, /, **changes: object) -> str:
        """A link with this page's parameters, and these changes to them."""
        return self.link(path or self.path, **(self.asked | changes))

    def message_link(self, bot: str, channel: str, seq: int, **more: object) -> str:
        return f"{self.link('/conversation', bot=bot, channel=channel, at=seq, **more)}#m{seq}"

    def local(self, moment: datetime) -> datetime:
        return days.in_zone(moment, self.site.zone)

    def page(self, template: str, status: int = 200, /, **values: object) -> HTMLResponse:
        html = _templates.get_template(f"{template}.html.jinja").render(values, visit=self)
        return HTMLResponse(formats.printable(html), status)
