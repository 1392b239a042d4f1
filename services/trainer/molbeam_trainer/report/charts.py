"""The report's charts, as SVG."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure
from numpy.typing import NDArray

BLUE, ORANGE, GREY = "#2563a8", "#d9730d", "#8a939e"
_POINTS = 1500
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "molbeam",
    "text.parse_math": False,  # a label with dollar signs is text
    "font.family": "sans-serif",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


class Charts:
    """Collects (title, caption, SVG) for the held-out records of one model."""

    def __init__(self, records: pa.Table, label: str, logarithmic: bool) -> None:
        self.drawn: list[tuple[str, str, str]] = []
        self._label, self._logarithmic = label[:45], logarithmic
        self._actual, self._predicted, self._lower, self._upper, self._in_domain = (
            records[name].to_numpy() for name in ("label", "prediction", "lower", "upper", "in_domain")
        )
        ratio = self._predicted / self._actual if logarithmic else None
        self._error = self._predicted - self._actual if ratio is None else np.log10(ratio)
        self._unit = "log10 units" if logarithmic else "the label's units"

    @contextmanager
    def _chart(self, title: str, caption: str) -> Iterator[Any]:
        with matplotlib.rc_context(_STYLE):
            figure = Figure(figsize=(4.6, 3.3))
            figure.subplots_adjust(left=0.15, right=0.97, bottom=0.17, top=0.96)
            yield figure.subplots()
            text = io.StringIO()
            figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
        self.drawn.append((title, caption, text.getvalue()))

    def parity(self) -> None:
        shown = np.arange(len(self._actual)) % -(-len(self._actual) // _POINTS) == 0
        with self._chart(
            "Predicted against actual", f"{shown.sum():,} held-out records. The line is a perfect fit."
        ) as axes:
            for rows, colour, name in (
                (self._in_domain, BLUE, "in domain"),
                (~self._in_domain, ORANGE, "out of domain"),
            ):
                axes.plot(
                    self._actual[rows & shown],
                    self._predicted[rows & shown],
                    ".",
                    ms=4,
                    mew=0,
                    alpha=0.6,
                    c=colour,
                    label=name,
                )
            ends = [self._actual[shown].min(), self._actual[shown].max()]
            axes.plot(ends, ends, c=GREY, lw=1)
            scale = "log" if self._logarithmic else "linear"
            axes.set(xlabel=f"actual {self._label}", ylabel="predicted", xscale=scale, yscale=scale)
            if self._logarithmic:
                for axis in (axes.xaxis, axes.yaxis):
                    axis.set_major_formatter("{x:g}")
                    axis.set_minor_formatter("")
            axes.legend(markerscale=2.5)

    def residuals(self) -> None:
        reach = np.percentile(np.abs(self._error), 99) or 1.0
        with self._chart("Residuals", "Predicted minus actual. The end bars hold the largest 1%.") as axes:
            axes.stairs(*np.histogram(np.clip(self._error, -reach, reach), 41, (-reach, reach)), fill=True, color=BLUE)
            axes.axvline(0, c=GREY, lw=1)
            axes.set(xlabel=f"error, in {self._unit}", ylabel="records")

    def coverage(self) -> None:
        covered = (self._lower <= self._actual) & (self._actual <= self._upper)
        width = self._upper - self._lower
        parts = [rows for rows in np.array_split(np.argsort(width, kind="stable"), 5) if len(rows)]
        with self._chart("Interval coverage", "Records in fifths, by interval width. The line is the 90% aim.") as axes:
            bars = axes.bar(range(len(parts)), [100 * covered[rows].mean() for rows in parts], color=BLUE)
            axes.bar_label(bars, fmt="%.0f%%", label_type="center", color="white")
            axes.axhline(90, c=ORANGE, lw=1.2)
            axes.set_xticks(range(len(parts)), [f"±{np.median(width[rows]) / 2:.3g}" for rows in parts])
            axes.set(xlabel="median interval", ylabel="labels inside the interval, %", ylim=(0, 100))

    def by_slice(self, title: str, values: NDArray[Any]) -> None:
        distinct = np.unique(values)
        edges = distinct if len(distinct) <= 24 else np.unique(np.quantile(values, np.arange(8) / 8, method="lower"))
        part = np.searchsorted(edges, values, side="right") - 1
        spans = [(values[part == index].min(), values[part == index].max()) for index in range(len(edges))]
        names = [f"{low:.4g}" if low == high else f"{low:.4g}–\n{high:.4g}" for low, high in spans]
        with self._chart(f"Error by {title}", f"Mean absolute error, in {self._unit}.") as axes:
            axes.bar(range(len(edges)), np.bincount(part, np.abs(self._error)) / np.bincount(part), color=BLUE)
            step = -(-len(edges) // 12)
            axes.set_xticks(range(0, len(edges), step), names[::step], fontsize=8)
            axes.set(xlabel=title, ylabel="MAE")

    def learning(self, curves: Mapping[str, Any]) -> None:
        stages = {name: points for name, points in curves["stages"].items() if not name.startswith("trial")}
        with self._chart("Learning curves", f"Mean absolute error while training, in {self._unit}.") as axes:
            for number, points in enumerate(stages.values()):
                for key, colour, name in (("train", BLUE, "training"), ("validation", ORANGE, "eval")):
                    if known := [
                        (point["epoch"], point[key] * curves["unit"]) for point in points if point[key] is not None
                    ]:
                        axes.plot(
                            *zip(*known, strict=True), ".-", ms=3, lw=1.2, c=colour, label=None if number else name
                        )
            axes.set(xlabel="epoch", ylabel="MAE", ylim=(0, None))
            axes.legend()
