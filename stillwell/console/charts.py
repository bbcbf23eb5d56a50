"""Charts, as SVG images in `data:` addresses. Nothing in one can run, or be taken for markup."""

import base64
import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stillwell.alerts.outputs import Document

COLOURS = {1: "#c62828", 2: "#e08a00", 3: "#8a97a3"}
_LINE, _GREY = "#14607f", "#5b6770"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "stillwell",
    "font.size": 10,
    "font.family": "sans-serif",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c4ccd2",
    "axes.formatter.useoffset": False,
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "timezone": "UTC",
}
_ONE_AT_A_TIME = threading.Lock()  # matplotlib's settings are global


@contextmanager
def _chart(height: float, image: list[str]) -> Iterator[Axes]:
    with _ONE_AT_A_TIME, matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        figure, svg = Figure((11, height)), io.BytesIO()
        axes = figure.add_axes((0.075, 0.45 / height, 0.895, 1 - 0.55 / height))
        axes.grid(axis="y", color="#e8ecef", zorder=0)
        yield axes
        locator = dates.AutoDateLocator(minticks=4, maxticks=10)
        formats = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
        offsets = ["", "%Y", "%Y", *["%d %b %Y, UTC"] * 3]
        zeros = ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M:%S"]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(
            dates.ConciseDateFormatter(locator, None, formats, offsets, zeros)
        )
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
        )
    image.append("data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode())


def _days(seconds: object) -> np.ndarray:
    return np.asarray(seconds) / 86_400  # matplotlib counts days from 1970


def timeline(first_s: int, width_s: int, counts: list[Document], bins: int) -> str:
    heights, image = np.zeros((4, bins + 1)), list[str]()
    for count in counts:
        heights[count["severity"], count["bin"]] = count["n"]
    starts, below = _days(first_s + width_s * np.arange(bins + 1)), heights.cumsum(0) - heights
    with _chart(1.7, image) as axes:
        for severity, colour in COLOURS.items():
            used = np.flatnonzero(heights[severity])
            shape = (
                starts[used],
                heights[severity, used],
                _days(0.9 * width_s),
                below[severity, used],
            )
            axes.bar(*shape, align="edge", color=colour, zorder=2)
        axes.set_xlim(starts[0] - _days(width_s), starts[-1])
        axes.yaxis.set_major_locator(ticker.MaxNLocator(3, integer=True))
    return image[0]


def around(plot: Document, severity: int, last_s: int) -> str:
    """A signal or a rate, with the incident's time shaded."""
    (into_s, values), second, image = np.array(plot["points"]).T, plot["second"], list[str]()
    with _chart(2.1, image) as axes:
        times, colour = _days(second + into_s), COLOURS[severity]
        if plot["is_rate"]:
            axes.fill_between(times, values, step="post", color=_LINE, zorder=3, linewidth=0.6)
            axes.set_ylim(0, 1.1 * max(values.max(), 1))
            axes.yaxis.set_major_locator(ticker.MaxNLocator(4, integer=True))
        else:
            axes.plot(times, values, ".-", color=_LINE, linewidth=1.2, markersize=3, zorder=3)
            lowest, highest = axes.get_ylim()
            for limit in (limit for limit in plot["limits"] if lowest < limit < highest):
                axes.axhline(limit, color=_GREY, linestyle="--", linewidth=0.8)
        end_s = min(max(last_s, second), second + into_s[-1]) + 1
        axes.axvspan(*_days([second, end_s]), color=colour, alpha=0.15, linewidth=0)
        axes.plot(
            _days(second), 1, "v", color=colour, transform=axes.get_xaxis_transform(), clip_on=False
        )
        axes.axvline(float(_days(second)), color=colour, linewidth=1)
        axes.set_xlim(*_days([second + min(into_s[0], -5), second + max(into_s[-1] + 1, 5)]))
    return image[0]
