"""The page of usage and cost. Each figure leads to the conversations behind it."""

import math
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, date, timezone
from itertools import islice
from typing import NamedTuple

from sqlalchemy import Connection
from starlette.responses import Response

from store.analytics import formats
from store.db.analytics import days, people, spending, views
from store.db.analytics.people import Person
from store.db.analytics.periods import Period
from store.db.analytics.selection import Selection
from store.db.analytics.spending import Spending
from store.db.engine.address import SqliteAddress
from store.errors import InvalidInputError
from store.viewer.visits import PageVisit

_SPANS = {"7": "7 days", "30": "30 days", "90": "90 days", "all": "All time"}
_DEFAULT_DAYS = 30
_PEOPLE_LISTED = 25
_COLOURED = 6  # models. The others share grey.
_FEWEST_SLOTS = 7  # so that one day's bar does not fill the chart
_MOST_LABELS = 5


@dataclass(frozen=True)
class UsageFigures:
    period: Period
    series: dict[date, dict[str | None, Spending]]
    models: dict[str | None, Spending]
    people: dict[Person | None, Spending]
    names: dict[Person, str]


class BarPart(NamedTuple):
    """A model's part of a bar. Sizes are in percent of the chart."""

    model: str | None
    spent: Spending
    y: float
    height: float


class Bar(NamedTuple):
    period: Period
    spent: Spending
    x: float
    width: float
    parts: list[BarPart]


def usage(visit: PageVisit) -> Response:
    try:
        selection, span = _asked_for(visit)
    except InvalidInputError as error:
        return visit.page("usage", 400, problem=str(error), spans=_SPANS, span=None)
    figures = visit.read(_gather, selection)
    spent = Spending.sum(figures.models.values())
    measure = visit.choice("measure", ["cost", "tokens"] if spent.cost_usd else ["tokens", "cost"])
    bars, scale = _chart(figures, measure == "cost")
    return visit.page(
        "usage",
        **vars(figures),
        problem=None,
        spent=spent,
        spans=_SPANS,
        span=span,
        measure=measure,
        bars=bars,
        scale=scale,
        labelled=bars[:: math.ceil(len(bars) / _MOST_LABELS) or 1],
        colours=dict(zip(figures.models, range(_COLOURED), strict=False)),
        people_listed=_PEOPLE_LISTED,
        commands=list(_commands(visit, figures.period)),
    )


def _asked_for(visit: PageVisit) -> tuple[Selection, str | None]:
    """The selection, and which of the `_SPANS` its period is."""
    selection = Selection(visit.bot, visit.period())
    if visit.text("from") or visit.text("to"):
        return selection, None
    if span := visit.text("days"):
        return selection, span
    recent = Period.of_last(_DEFAULT_DAYS, visit.site.zone)
    latest = max(visit.read(selection.end_days, views.usage), default=None)
    if latest is None or (recent.first and recent.last and recent.first <= latest <= recent.last):
        return replace(selection, period=recent), str(_DEFAULT_DAYS)
    # An old backup opens at its last days, and not at an empty page.
    last_days = replace(recent, first=days.shifted(latest, 1 - _DEFAULT_DAYS), last=latest)
    return replace(selection, period=last_days), None


def _gather(conn: Connection, selection: Selection) -> UsageFigures:
    period = selection.period.bounded_by(selection.end_days(conn, views.usage))
    series, models = spending.over_time(conn, selection, period.step)
    by_person = spending.by_person(conn, selection)
    listed = [person for person in islice(by_person, _PEOPLE_LISTED) if person]
    return UsageFigures(period, series, models, by_person, people.names(conn, listed))


def _commands(visit: PageVisit, period: Period) -> Iterator[str]:
    """The `usage` command that prints this page's people. It takes one bot at a time."""
    site, options = visit.site, []
    if isinstance(site.address, SqliteAddress):
        options += ["--db", site.address.name]
    elif site.url:  # which may hold a password
        options += ["--db", "URL"]
    if period.first:
        options += ["--since", str(period.first)]
    if period.until:
        options += ["--until", str(period.until)]
    if period.zone is not UTC:
        is_offset = isinstance(period.zone, timezone)  # whose name is like "UTC+01:00"
        options.append(f"--timezone={str(period.zone).removeprefix('UTC' if is_offset else '')}")
    for bot in [visit.bot] if visit.bot else visit.bots:
        yield shlex.join(["history-store", "usage", "--by", "author", "--bot", bot, *options])


def _chart(figures: UsageFigures, money: bool) -> tuple[list[Bar], list[str]]:
    """Stacked bars, and the labels of the scale from top to bottom."""
    written: Callable[[float], str] = formats.dollars_on_axis if money else formats.compact

    def size(spent: Spending) -> float:
        return (spent.cost_usd or 0) if money else spent.tokens

    if not figures.series:
        return [], []
    sums = {start: Spending.sum(models.values()) for start, models in figures.series.items()}
    top = _rounded_up(max(map(size, sums.values())))
    steps = figures.period.steps()
    slot = 100 / max(len(steps), _FEWEST_SLOTS)
    bars = []
    for place, (start, period) in enumerate(steps.items()):
        parts, y, of_step = [], 100.0, figures.series.get(start, {})
        for model in figures.models:
            if height := size(of_step.get(model, Spending())) / top * 100:
                y -= height
                parts.append(BarPart(model, of_step[model], round(y, 2), round(height, 2)))
        x, width = round((place + 0.12) * slot, 2), round(0.76 * slot, 2)
        bars.append(Bar(period, sums.get(start, Spending()), x, width, parts))
    return bars, [written(top), written(top / 2), written(0)]


def _rounded_up(amount: float) -> float:
    unit = 10.0 ** math.floor(math.log10(amount or 1))
    return next(unit * step for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10, 15) if unit * step >= amount)
