"""Laying the figures out as a page."""

from collections import defaultdict
from collections.abc import Callable
from datetime import date, datetime
from functools import partial

import jinja2

from store.analytics import formats
from store.analytics.charts import Series, Timeline
from store.db.analytics import days
from store.db.analytics.figures import EXCERPT, LISTED, ReportFigures
from store.db.analytics.spending import Spending

BLUE, SKY, TEAL, GREY = "#3558d4", "#a9bcf5", "#12917e", "#a3abba"
# The largest models get a colour each, and the rest share grey.
_MODEL_COLOURS = (BLUE, TEAL, "#e8a020", "#8b55c9", "#d9587b", "#56b4e9")
_MODELS_LISTED = 12


def render(figures: ReportFigures) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("store.analytics", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= formats.FILTERS | {
        "local": partial(days.in_zone, zone=figures.period.zone)
    }
    spent = Spending.sum(figures.models.values())
    ranked = _largest_first(figures.models, spent)
    colours = dict(zip(ranked, _MODEL_COLOURS, strict=False))
    listed, others = ranked[:_MODELS_LISTED], ranked[_MODELS_LISTED:]
    page = templates.get_template("page.html.jinja").render(
        vars(figures),
        made=datetime.now(figures.period.zone),
        spent=spent,
        listed_models=[(model, used) for model, used in figures.models.items() if model in listed],
        other_models=Spending.sum(figures.models[model] for model in others),
        colours=colours,
        charts=_charts(figures, colours),
        BLUE=BLUE,
        SKY=SKY,
        GREY=GREY,
        LISTED=LISTED,
        EXCERPT=EXCERPT,
    )
    return formats.printable(page)


def _largest_first(models: dict[str | None, Spending], spent: Spending) -> list[str | None]:
    """By share of the cost or of the tokens, so that a busy model with no price still shows."""

    def weight(model: str | None) -> float:
        used = models[model]
        return max((used.cost_usd or 0) / (spent.cost_usd or 1), used.tokens / (spent.tokens or 1))

    return sorted(models, key=weight, reverse=True)


def _charts(figures: ReportFigures, colours: dict[str | None, str]) -> dict[str, str]:
    """The charts that have something to show."""
    messages, calls = Timeline(figures.period), Timeline(figures.call_period)

    def activity(field: str) -> Series:
        return {start: getattr(counts, field) for start, counts in figures.activity.items()}

    stacks = {
        "messages": [(BLUE, activity("from_people")), (SKY, activity("from_bot"))],
        "people": [(TEAL, activity("people"))],
        "tokens": _by_model(figures, colours, lambda spent: spent.tokens),
        "cost": _by_model(figures, colours, lambda spent: spent.cost_usd),
    }
    charts = {
        name: (messages if name in ("messages", "people") else calls).bars(
            layers, money=name == "cost"
        )
        for name, layers in stacks.items()
        if any(any(series.values()) for _, series in layers)
    }
    shares = {
        start: Spending.sum(models.values()).cache_share
        for start, models in figures.spending.items()
    }
    if any(share is not None for share in shares.values()):
        charts["cache"] = calls.shares(TEAL, shares)
    return charts


def _by_model(
    figures: ReportFigures,
    colours: dict[str | None, str],
    measure: Callable[[Spending], float | None],
) -> list[tuple[str, Series]]:
    layers: dict[str, dict[date, float]] = {
        colour: defaultdict(float) for colour in (*colours.values(), GREY)
    }
    for start, models in figures.spending.items():
        for model, spent in models.items():
            layers[colours.get(model, GREY)][start] += measure(spent) or 0
    return list(layers.items())
