"""The distribution of a hop's compute time."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from rtloc.grid import HOPS_PER_SECOND, Floats
from rtloc.plots.figure import label, new_figure, save


def plot_distributions(counts: Mapping[str, Sequence[int]], edges: Floats, path: Path) -> None:
    """Draw each run's histogram, and the share of its hops that took longer than each time."""
    figure = new_figure(9, 6)
    histogram, tail = figure.subplots(2, sharex=True)
    lines = []
    for each in counts.values():
        shares = np.divide(each, max(sum(each), 1))
        lines.append(histogram.stairs(100 * shares, edges))
        tail.stairs(100 * shares[::-1].cumsum()[::-1], edges, baseline=None)
    used = np.flatnonzero(np.sum(list(counts.values()), axis=0))
    deadline = 1e6 / HOPS_PER_SECOND
    histogram.set(ylabel="% of hops", xscale="log", xlim=(edges[used[0]] / 2, 1.5 * max(edges[used[-1] + 1], deadline)))
    tail.set(xlabel="compute (microseconds); the dotted line is a hop", ylabel="% that took longer", yscale="log")
    for axes in (histogram, tail):
        axes.axvline(deadline, color="gray", linestyle=":")
        axes.grid(alpha=0.3)
    histogram.legend(lines, [label(name) for name in counts], frameon=False)
    save(figure, path)
