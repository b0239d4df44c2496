"""Charts over time, as SVG.

No stored name is drawn here. Legends are HTML, where any script has a font and `$` is no formula.
"""

import base64
import io
import math
from collections.abc import Callable, Mapping, Sequence
from datetime import date

import matplotlib
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from store.analytics import formats
from store.db.analytics.periods import Period

Series = Mapping[date, float | None]

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "history-store",  # the same figures give the same bytes
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": "#c5cbd6",
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e9ecf2",
    "xtick.color": "#c5cbd6",
    "xtick.labelcolor": "#5b6577",
    "ytick.labelcolor": "#5b6577",
    "ytick.left": False,
}
_MOST_LABELS = 6
_FEWEST_SLOTS = 7  # so that one day's bar does not fill the chart


class Timeline:
    """Draws series on one shared axis, which has a slot for every step, the quiet ones too."""

    def __init__(self, period: Period) -> None:
        self._step = period.step
        self._starts = period.starts()

    def bars(self, layers: Sequence[tuple[str, Series]], *, money: bool = False) -> str:
        """Stacked bars, from pairs of a colour and its values."""

        def draw(axes: Axes) -> None:
            tops: dict[int, float] = {}
            for colour, series in layers:
                heights = {x: y for x, start in enumerate(self._starts) if (y := series.get(start))}
                bottoms = [tops.get(x, 0) for x in heights]
                axes.bar(list(heights), list(heights.values()), 0.78, bottoms, color=colour)
                tops |= {x: tops.get(x, 0) + y for x, y in heights.items()}
            axes.set_ylim(0, max(tops.values(), default=1) * 1.08)
            axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=not money))
            written = formats.dollars_on_axis if money else formats.compact
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _place: written(value)))

        return self._chart(draw)

    def shares(self, colour: str, series: Series) -> str:
        """A line from 0 to 100%, with gaps where the share is unknown."""

        def draw(axes: Axes) -> None:
            values = [math.nan if (y := series.get(s)) is None else y for s in self._starts]
            dot = 3 if len(series) > _FEWEST_SLOTS else 6
            axes.plot(values, "o-", color=colour, markersize=dot, linewidth=1.6, clip_on=False)
            axes.set_ylim(0, 1)
            axes.set_yticks([0, 0.25, 0.5, 0.75, 1], ["0%", "25%", "50%", "75%", "100%"])

        return self._chart(draw)

    def _chart(self, draw: Callable[[Axes], None]) -> str:
        """A data URL."""
        with matplotlib.style.context(["default", _STYLE]):
            figure = Figure(figsize=(5.6, 2.2))
            axes = figure.add_axes((0.095, 0.12, 0.865, 0.84))
            draw(axes)
            slots = len(self._starts)
            margin = max(_FEWEST_SLOTS - slots, 0) / 2 + 0.7
            axes.set_xlim(-margin, slots - 1 + margin)
            labelled = range(0, slots, math.ceil(slots / _MOST_LABELS))
            axes.set_xticks(labelled, [self._label(self._starts[x]) for x in labelled])
            svg = io.BytesIO()
            figure.savefig(svg, format="svg", transparent=True, metadata={"Date": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"

    def _label(self, start: date) -> str:
        if self._step == "year":
            return str(start.year)
        if self._step == "month":
            return f"{start:%b} {start.year}"
        if self._step == "week" and self._starts[0].year != self._starts[-1].year:
            return f"{start.day} {start:%b} ’{start:%y}"
        return f"{start.day} {start:%b}"
