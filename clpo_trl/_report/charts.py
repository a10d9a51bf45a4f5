"""Line and bar charts as Plotly's JSON, and numbers as a reader wants them. Colour only ever stands for a run."""

import html
import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

# Readers with colour blindness can tell these apart. The yellow is left out.
_OKABE_ITO = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_COLOURS = (*_OKABE_ITO, "#7b3294", "#8c510a", "#999933")
DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
SMOOTH_FROM = 40
"""Points from which a noisy line is drawn faint, under its moving average."""
SMOOTH_RADIUS = 4
_LABEL_WIDTH = 16
_PERCENT = ".1~%"
WHOLE_RANGE = (-0.03, 1.03)
_LAYOUT = {
    "margin": {"l": 10, "r": 14, "t": 10, "b": 10},
    "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#39414d"},
    "hovermode": "closest",
    "showlegend": False,  # the page's own legend wraps long names, where Plotly's covers the plot
}

Json = dict[str, Any]
Bars = Mapping[str, tuple[float, str]]
"""One run's value and its label, by category."""


class Key(NamedTuple):
    """An entry of a legend."""

    name: str
    colour: str
    dash: str = "solid"


def key_for(name: str, index: int) -> Key:
    lap, place = divmod(index, len(_COLOURS))
    return Key(name, _COLOURS[place], DASHES[lap % len(DASHES)])


class Line(NamedTuple):
    x: Sequence[float]
    y: Sequence[float | None]
    intervals: Sequence[tuple[float, float]] | None = None


class Chart(NamedTuple):
    id: str
    title: str
    note: str
    """Shown below the title, or in place of the plot when there is nothing to draw."""
    keys: Sequence[Key] = ()
    figure: Json | None = None


def axis(title: str, **options: Any) -> Json:
    return {
        "title": {"text": title, "standoff": 8},
        "automargin": True,
        "gridcolor": "#eceef1",
        "linecolor": "#b8bec7",
        "zeroline": False,
        "ticklabelstandoff": 3,
        "exponentformat": "B",
        **options,
    }


def percent_axis(title: str, **options: Any) -> Json:
    return axis(title, tickformat=_PERCENT, hoverformat=".1%", **options)


def line_figure(lines: Mapping[Key, Line], x: Json, y: Json, smooth: bool = False) -> Json:
    traces = []
    for key, line in lines.items():
        trace: Json = {
            **_identity(key),
            "type": "scatter",
            "mode": "lines+markers",
            "x": list(line.x),
            "y": list(line.y),
            "line": {"color": key.colour, "dash": key.dash, "width": 2},
            "cliponaxis": False,  # a point at 0 keeps its whole marker
            "marker": {"size": 6 if len(line.x) < 25 else 3},
            "hovertemplate": "%{meta}<br>%{x}: %{y}<extra></extra>",
        }
        if line.intervals:
            spans = [(value or 0, *interval) for value, interval in zip(line.y, line.intervals, strict=True)]
            trace["error_y"] = {
                "array": [high - value for value, _, high in spans],
                "arrayminus": [value - low for value, low, _ in spans],
                "color": f"{key.colour}66",
                "thickness": 1,
            }
        if smooth and len(line.x) >= SMOOTH_FROM:
            average = {**trace, "y": moving_average(line.y), "mode": "lines", "hoverinfo": "skip", "hovertemplate": ""}
            traces += [{**trace, "opacity": 0.25, "line": {**trace["line"], "width": 1}}, average]
        else:
            traces.append(trace)
    x = _with_room(x, [value for line in lines.values() for value in line.x])
    y = _with_room(y, [value for line in lines.values() for value in line.y if value is not None])
    return {"data": traces, "layout": {**_LAYOUT, "xaxis": x, "yaxis": y, "height": 250}}


def bar_figure(bars: Mapping[Key, Bars], categories: Sequence[str], x: Json) -> Json:
    traces: list[Json] = []
    for key, values in bars.items():
        # Rows are numbered, since two long categories may be cut to the same text.
        shown = [(row, *values[category]) for row, category in enumerate(categories) if category in values]
        traces.append(
            {
                **_identity(key),
                "type": "bar",
                "orientation": "h",
                "y": [row for row, _, _ in shown],
                "x": [value for _, value, _ in shown],
                "text": [label for _, _, label in shown],
                "customdata": [_escaped(categories[row]) for row, _, _ in shown],
                "textposition": "outside",
                "textfont": {"size": 11},
                "constraintext": "none",
                "cliponaxis": False,
                "marker": {"color": key.colour, "pattern": {"shape": "" if key.dash == "solid" else "/"}},
                "hovertemplate": "%{meta}<br>%{customdata}: %{text}<extra></extra>",
            }
        )
    labels = [_tick_label(name) for name in categories]
    rows = len(categories)
    y = axis("", tickvals=list(range(rows)), ticktext=labels, range=[rows - 0.5, -0.5], showgrid=False)
    longest = max(value for trace in traces for value in trace["x"])
    room = max(1.4, 1 + 0.08 * max(len(label) for trace in traces for label in trace["text"]))
    x = {**x, "range": [0, room * longest or 1], "nticks": 5, "tickangle": 0}
    if x.get("tickformat") == _PERCENT and room * longest > 1:
        x["tickvals"] = [0, 0.5, 1]  # the room for the labels is no share above 100%
    height = max(250, 60 + rows * max(34, 10 + 15 * len(bars)))
    return {"data": traces, "layout": {**_LAYOUT, "xaxis": x, "yaxis": y, "height": height, "bargap": 0.25}}


def moving_average(values: Sequence[float | None]) -> list[float | None]:
    """Centred, and over the values that exist."""
    windows = (values[max(0, i - SMOOTH_RADIUS) : i + SMOOTH_RADIUS + 1] for i in range(len(values)))
    return [fmean(known) if (known := [v for v in window if v is not None]) else None for window in windows]


def _with_room(options: Json, values: Sequence[float]) -> Json:
    """Around a flat line Plotly spans ±1, as in -60% to 140%, or else a rounding error, which leaves it no tick."""
    if "range" in options or not values or not math.isclose(min(values), max(values), rel_tol=1e-6):
        return options
    top = 2 * max(values[0], 0) or 1
    if options.get("tickformat") == _PERCENT:
        top = min(top, 1)
    return {**options, "range": [-0.03 * top, 1.03 * top]}


def _tick_label(name: str) -> str:
    """At most two short lines, which leaves the bars room on a phone. Hovering shows the whole name."""
    first, rest = name, ""
    if len(name) > _LABEL_WIDTH:
        cut = name.rfind(" ", 1, _LABEL_WIDTH) + 1 or _LABEL_WIDTH
        first, rest = name[:cut].rstrip(), name[cut:]
    if len(rest) > _LABEL_WIDTH:
        rest = rest[: _LABEL_WIDTH - 1] + "…"
    return "<br>".join(_escaped(line) for line in (first, rest) if line)


def _identity(key: Key) -> dict[str, str]:
    return {"name": _escaped(key.name), "meta": _escaped(key.name)}


def _escaped(text: str) -> str:
    """Plotly reads tags, links among them, in every label."""
    return html.escape(text, quote=False)


def count(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= max(0.9995 * size, 1e4):
            return f"{value / size:.3g}{suffix}"
    return f"{value:,.0f}"


def time_unit(seconds: float) -> tuple[float, str]:
    """The unit in which a time of this size reads best: its length in seconds, and its symbol."""
    return (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")


def duration(seconds: float, unit: tuple[float, str] | None = None) -> str:
    size, symbol = unit or time_unit(seconds)
    return f"{seconds / size:,.1f} {symbol}"


def points(fraction: float, signed: bool = False) -> str:
    """A fraction in percentage points."""
    value = round(100 * fraction, 1) + 0.0  # adding turns -0.0 into 0.0
    return (f"{value:+.1f}" if signed and value else f"{value:.1f}").replace("-", "−")
