"""One request for a page: what it asks for, links that lead on from it, and its answer."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, tzinfo
from functools import cached_property
from typing import Any, Concatenate, ParamSpec, TypeVar
from urllib.parse import urlencode

import jinja2
from sqlalchemy import Connection, Row
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse

from store import inputs
from store.analytics import formats
from store.db.analytics import conversations, days, transcripts
from store.db.analytics.views import Scope
from store.db.engine.address import Url
from store.errors import InvalidInputError
from store.sync import SyncHistoryStore, database_of
from store.viewer import markup

P = ParamSpec("P")
T = TypeVar("T")
Choice = TypeVar("Choice", bound=str)

_TIMEOUT = 120
_WHOLE_NUMBER = re.compile("[0-9]{1,15}")

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("store.viewer", "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= formats.FILTERS | {
    "markdown": markup.markdown,
    "unmarked": markup.unmarked,
    "indented": markup.indented,
    "hue": markup.hue,
    "block_name": formats.block_name,
}


@dataclass
class Site:
    """What the viewer was started with. `bot` is the one to show first, and None means all."""

    url: Url
    bot: str | None
    zone: tzinfo
    token: str
    _stores: dict[str, SyncHistoryStore] = field(default_factory=dict)

    def store(self, bot: str = "default") -> SyncHistoryStore:
        if bot not in self._stores:
            new = SyncHistoryStore(self.url, bot=bot, migrate=False, timeout=_TIMEOUT)
            self._stores.setdefault(bot, new)
        return self._stores[bot]

    def read(
        self, operation: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return database_of(self.store()).read(operation, *args, **kwargs).result()

    def close(self) -> None:
        for store in self._stores.values():
            store.close()


class Visit:
    def __init__(self, site: Site, request: Request) -> None:
        self.site = site
        self.read = site.read
        self.path = request.url.path
        self.asked = {name: inputs.clean(value) for name, value in request.query_params.items()}

    @cached_property
    def bots(self) -> list[str]:
        return self.read(conversations.bots)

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

    def scope(self) -> Scope:
        """In a form, both the first day and the last are included."""
        first, last = self.day("from"), self.day("to")
        if first and last and first > last:
            raise InvalidInputError(f"The period ends on {last}, before it begins on {first}.")
        until = days.shifted(last, 1) if last and last < date.max else None
        return Scope(self.bot, first, until, self.site.zone)

    def channel(self) -> Row[Any]:
        key = self.asked.get("channel", "")
        if found := self.read(transcripts.channel_row, self.bot or "default", key):
            return found
        raise HTTPException(404, "There is no such conversation. It may have been erased.")

    # The answer

    def link(self, path: str, /, **parameters: object) -> str:
        given = {name: value for name, value in parameters.items() if value is not None}
        kept = {"bot": self.asked["bot"]} if "bot" in self.asked else {}
        return f"{path}?{urlencode(kept | given | {'token': self.site.token})}"

    def again(self, path: str | None = None, /, **changes: object) -> str:
        """A link with this page's parameters, but for some."""
        return self.link(path or self.path, **(self.asked | changes))

    def message_link(self, bot: str, channel: str, seq: int) -> str:
        return f"{self.link('/conversation', bot=bot, channel=channel, at=seq)}#m{seq}"

    def local(self, moment: datetime) -> datetime:
        return days.in_zone(moment, self.site.zone)

    def page(self, template: str, status: int = 200, /, **values: object) -> HTMLResponse:
        html = _templates.get_template(f"{template}.html.jinja").render(values, visit=self)
        return HTMLResponse(formats.printable(html), status)
