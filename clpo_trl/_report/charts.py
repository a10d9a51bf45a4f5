"""Line and bar charts as Plotly's JSON, each with its numbers. Colour only ever stands for a setup."""

import html
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from clpo_trl._report.wording import Record, count
from clpo_trl._statistics import Estimate

# Readers with colour blindness can tell these apart. The yellow is left out.
_OKABE_ITO = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_COLOURS = (*_OKABE_ITO, "#7b3294", "#8c510a", "#999933")
_PATTERNS = {"solid": "", "dash": "/", "dot": ".", "dashdot": "x", "longdash": "|"}
"""A bar's, for each dash of a line."""
_DASHES = list(_PATTERNS)
_PERCENT = ".1~%"
WHOLE_RANGE = (-0.03, 1.03)
SMOOTH_RADIUS = 4
_LAYOUT = {
    "margin": {"l": 10, "r": 14, "t": 10, "b": 10},
    "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#39414d"},
    "hovermode": "closest",
    "showlegend": False,  # the page's own legend wraps long names, where Plotly's covers the plot
}

Json = dict[str, Any]


class Count(NamedTuple):
    """Behind a share."""

    part: int
    whole: int

    def __str__(self) -> str:
        return f"{self.part:,} of {self.whole:,}"


class Bar(NamedTuple):
    value: float
    label: str
    counts: Record | None = None


Bars = Mapping[str, Bar]
"""One setup's, by category."""


def share_bar(part: float, whole: float) -> Bar:
    share = part / (whole or 1)
    return Bar(share, f"{share:.0%} ({count(part)} of {count(whole)})", {"Count": part, "Out of": whole})


class Key(NamedTuple):
    """An entry of a legend."""

    name: str
    colour: str
    dash: str = "solid"

    def variant(self, name: str, number: int) -> "Key":
        """Another line of the same hue, which is paler once the dashes run out. Number 0 keeps the look."""
        lap, place = divmod(_DASHES.index(self.dash) + number, len(_DASHES))
        colour = bytes(round(255 - (255 - part) * 0.65**lap) for part in bytes.fromhex(self.colour[1:]))
        return Key(name, f"#{colour.hex()}", _DASHES[place])


def key_for(name: str, index: int) -> Key:
    lap, place = divmod(index, len(_COLOURS))
    return Key(name, _COLOURS[place], _DASHES[lap % len(_DASHES)])


class Line(NamedTuple):
    x: Sequence[float]
    y: Sequence[float | None]
    intervals: Sequence[Estimate | None]
    counts: Sequence[Count | None] = ()
    resumes: Sequence[tuple[float, list[str]]] = ()
    """The x of each, and the lines of its label."""
    unsmoothed: Sequence[float | None] = ()
    """If `y` is a moving average."""
    total: Count | None = None
    """The count over all its points."""


class Figure(NamedTuple):
    data: list[Json]
    layout: Json
    numbers: Sequence[Record]
    legend: Mapping[Key, Count | None]
    """Each with its total, if it has one."""
    caption: Sequence[str] = ()
    """What its bands and its faint lines are, which the page says once for all charts."""


class Chart(NamedTuple):
    id: str
    title: str
    note: str
    figure: Figure | None
    absent: str = ""
    """Shown in place of the note and the plot when there is nothing to draw."""

    def drawn(self, warnings: Sequence[str]) -> Json:
        """For `assets/charts.js`, which puts the title and the caption into a saved chart."""
        assert self.figure
        title, caption = _wrapped(self.title, 60), _wrapped(" ".join([self.note, *self.figure.caption, *warnings]), 90)
        return {"data": self.figure.data, "layout": self.figure.layout, "title": title, "caption": caption}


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


def line_figure(lines: Mapping[Key, Line], x: Json, y: Json, bars: bool = False) -> Figure:
    """Intervals are a band, or else `bars`."""
    traces = [_band(key, line) for key, line in lines.items() if any(line.intervals) and not bars]
    caption = ["A band is the 95% interval of a mean over seeds."] * bool(traces)
    if any(line.unsmoothed for line in lines.values()):
        caption.append(f"A bold line over a faint one is its moving average over {2 * SMOOTH_RADIUS + 1} rollouts.")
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
        if any(line.counts):
            trace["customdata"] = [f" ({text})" if text else "" for text in line.counts]
            trace["hovertemplate"] = "%{meta}<br>%{x}: %{y}%{customdata}<extra></extra>"
        if bars:
            trace["error_y"] = {
                "array": [its and its.high - its.value for its in line.intervals],
                "arrayminus": [its and its.value - its.low for its in line.intervals],
                "color": f"{key.colour}66",
                "thickness": 1,
            }
        if line.unsmoothed:
            faint = {"y": list(line.unsmoothed), "opacity": 0.25, "line": {**trace["line"], "width": 1}}
            traces.append(trace | faint | {"showlegend": False})
            trace |= {"mode": "lines", "hoverinfo": "skip", "hovertemplate": ""}
        traces.append(trace)
    traces += _diamonds(lines)
    numbers, legend = _line_numbers(lines, x, y), {key: line.total for key, line in lines.items()}
    x = _with_room(x, [value for line in lines.values() for value in line.x])
    y = _with_room(y, [value for trace in traces for value in trace["y"] if value is not None])
    return Figure(traces, {**_LAYOUT, "xaxis": x, "yaxis": y, "height": 250}, numbers, legend, caption)


def _band(key: Key, line: Line) -> Json:
    known = [(x, interval) for x, interval in zip(line.x, line.intervals, strict=True) if interval]
    edge = [(x, interval.high) for x, interval in known] + [(x, interval.low) for x, interval in reversed(known)]
    look = {"mode": "none", "fill": "toself", "fillcolor": f"{key.colour}22", "hoverinfo": "skip", "showlegend": False}
    return {**_identity(key), "x": [x for x, _ in edge], "y": [y for _, y in edge], **look}


def _diamonds(lines: Mapping[Key, Line]) -> list[Json]:
    marks = [(key.colour, x, _height(line, x), label) for key, line in lines.items() for x, label in line.resumes]
    if not (marks := [one for one in marks if one[2] is not None]):
        return []
    colours, x, y, labels = zip(*marks, strict=True)
    marker = {"symbol": "diamond", "size": 10, "color": "#ffffff", "line": {"color": colours, "width": 2}}
    look = {"mode": "markers", "marker": marker, "hoverinfo": "text", "cliponaxis": False}
    texts = ["<br>".join(_wrapped(text, 50) for text in label) for label in labels]
    return [{"name": "resumed", "x": x, "y": y, "text": texts, **look}]


def _height(line: Line, place: float) -> float | None:
    """Of the line at this place, or at its start if that is later. None beyond its end."""
    known = [(x, y) for x, y in zip(line.x, line.y, strict=True) if y is not None]
    return float(np.interp(place, *zip(*known, strict=True))) if known and place <= known[-1][0] else None


def _line_numbers(lines: Mapping[Key, Line], x: Json, y: Json) -> list[Record]:
    """Without the columns that would be empty."""
    unit, factor = _unit(y)
    across, up = x["title"]["text"], y["title"]["text"] + unit
    records: list[Record] = []
    for key, line in lines.items():
        values, averages = (line.unsmoothed, line.y) if line.unsmoothed else (line.y, ())
        for place, value, counted, average, ends in zip_longest(line.x, values, line.counts, averages, line.intervals):
            record = {"Method": key.name, across: place, up: value and factor * value}
            record |= zip(("Count", "Out of"), counted or (), strict=False)
            more = zip(("Moving average", "Low", "High"), (average, *(ends or ())[1:]), strict=False)
            records.append(record | {name + unit: factor * its for name, its in more if its is not None})
    return records


def _unit(options: Json) -> tuple[str, int]:
    """What follows a heading, and the factor by which the axis shows a value."""
    return (" (%)", 100) if options.get("tickformat") == _PERCENT else ("", 1)


def bar_figure(bars: Mapping[Key, Bars], x: Json, first: Iterable[str] = ()) -> Figure | None:
    """The categories in `first` lead, and the others follow as they occur. None if there is no bar."""
    if not (bars := {key: values for key, values in bars.items() if values}):
        return None
    found = [category for values in bars.values() for category in values]
    categories = [category for category in dict.fromkeys([*first, *found]) if category in found]
    traces = [_bar_trace(key, values, categories) for key, values in bars.items()]
    labels = [_tick_label(name) for name in categories]
    rows = len(categories)
    y = axis("", tickvals=list(range(rows)), ticktext=labels, range=[rows - 0.5, -0.5], showgrid=False)
    longest = max(value for trace in traces for value in trace["x"])
    room = max(1.4, 1 + 0.09 * max(len(label) for trace in traces for label in trace["text"]))
    x = {**x, "range": [0, room * longest or 1], "nticks": 5, "tickangle": 0}
    if x.get("tickformat") == _PERCENT and room * longest > 1:
        # The room for the labels is no share above 100%.
        x |= {"tickvals": [0, 0.5, 1], "ticktext": ["0%", "50%", "100%"]}
    height = max(250, 60 + rows * max(34, 10 + 15 * len(bars)))
    unit, factor = _unit(x)
    numbers = [
        {"Method": key.name, "Category": name, x["title"]["text"] + unit: factor * bar.value, **(bar.counts or {})}
        for key in bars
        for name, bar in bars[key].items()
    ]
    layout = {**_LAYOUT, "xaxis": x, "yaxis": y, "height": height, "bargap": 0.25}
    return Figure(traces, layout, numbers, dict.fromkeys(bars))


def _bar_trace(key: Key, bars: Bars, categories: list[str]) -> Json:
    shown = [category for category in categories if category in bars]
    return {
        **_identity(key),
        "type": "bar",
        "orientation": "h",
        "y": list(map(categories.index, shown)),  # numbers, since two long categories may be cut to the same text
        "x": [bars[category].value for category in shown],
        "text": [bars[category].label for category in shown],
        "customdata": list(map(_escaped, shown)),
        "textposition": "outside",
        "textfont": {"size": 11},
        "constraintext": "none",
        "cliponaxis": False,
        "marker": {"color": key.colour, "pattern": {"shape": _PATTERNS[key.dash]}},
        "hovertemplate": "%{meta}<br>%{customdata}: %{text}<extra></extra>",
    }


def _with_room(options: Json, values: Sequence[float]) -> Json:
    """Around a flat line Plotly spans ±1, as in -60% to 140%, or else a rounding error, which leaves it no tick."""
    if "range" in options or not values or not math.isclose(min(values), max(values), rel_tol=1e-6):
        return options
    end = 2 * values[0] or 1
    if options.get("tickformat") == _PERCENT:
        end = min(end, 1)
    return {**options, "range": sorted([-0.03 * end, 1.03 * end])}


def _tick_label(name: str) -> str:
    """At most two short lines, which leaves the bars room on a phone. Hovering shows the whole name."""
    lines = textwrap.wrap(name, 16)
    return "<br>".join(map(_escaped, lines[:2])) + "…" * (len(lines) > 2)


def _identity(key: Key) -> dict[str, str]:
    return {"name": _wrapped(key.name, 40), "meta": _escaped(key.name)}


def _wrapped(text: str, width: int) -> str:
    return "<br>".join(map(_escaped, textwrap.wrap(text, width)))


def _escaped(text: str) -> str:
    """Plotly reads tags, links among them, in every label."""
    return html.escape(text, quote=False)
