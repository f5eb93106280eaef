"""The geometry of the report's line charts. The template draws it as inline SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class LineChart:
    """Positions are percentages of the plot from its top left, so it fits any width."""

    lines: dict[str, list[tuple[float, float]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def line_chart(
    series: Mapping[str, Points],
    x_labels: Mapping[float, str] | None = None,
    *,
    from_zero: bool = True,
) -> LineChart | None:
    """Lay out the series that have finite points, or return None if there is none."""
    finite = {name: [p for p in points if math.isfinite(p[1])] for name, points in series.items()}
    everything = [point for points in finite.values() for point in points]
    if not everything:
        return None
    xs, ys = zip(*everything, strict=True)
    x_labels = x_labels or {x: f"{x:g}" for x in nice_ticks(min(xs), max(xs))}
    left, right = min(*xs, *x_labels), max(*xs, *x_labels)
    y_ticks = nice_ticks(0 if from_zero else min(ys), max(ys))

    def x_percent(x: float) -> float:
        return round(100 * (x - left) / (right - left), 2) if right > left else 50

    def y_percent(y: float) -> float:
        return round(100 * (y_ticks[-1] - y) / (y_ticks[-1] - y_ticks[0]), 2)

    return LineChart(
        lines={
            name: [(x_percent(x), y_percent(y)) for x, y in line]
            for name, line in finite.items()
            if line
        },
        x_ticks=[(x_percent(x), label) for x, label in x_labels.items()],
        y_ticks=[(y_percent(y), f"{y:g}") for y in y_ticks],
    )


def nice_ticks(low: float, high: float) -> list[float]:
    """Up to seven evenly spaced round numbers that enclose the range."""
    high = high if high > low else low + 1
    least = (high - low) / 5
    power = 10 ** math.floor(math.log10(least))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= least)
    return [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
