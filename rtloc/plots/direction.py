"""Direction over time."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rtloc.grid import AZIMUTHS, DIRECTIONS, HOPS_PER_SECOND, MAX_TALKERS, STEP, Floats
from rtloc.localization.estimates import Estimates
from rtloc.plots.figure import label, new_figure, save

_MAX_COLUMNS = 4000


class Trace:
    """One recording's estimates, thinned to what a picture can show however long it is."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.hops = 0
        self._stride = 1
        self.rows = np.empty((0, 2 + MAX_TALKERS + DIRECTIONS))
        self.directions: Floats = AZIMUTHS
        self.truth: list[tuple[str, float, float, float]] = []
        """Lines to draw behind the estimates: label, start, end, azimuth."""

    def add(self, estimates: Estimates) -> None:
        """Add the next hops."""
        kept = estimates[-self.hops % self._stride :: self._stride]
        azimuth = np.where(kept.active, kept.azimuth, np.nan)
        shown = np.column_stack([kept.time, azimuth, kept.talkers, kept.posterior * kept.active[:, None]])
        self.rows = np.concatenate([self.rows, shown]) if self.hops else shown
        self.directions = estimates.directions
        self.hops += len(estimates)
        while len(self.rows) > _MAX_COLUMNS:
            self.rows = self.rows[::2]
            self._stride *= 2


def plot_traces(traces: Sequence[Trace], path: Path) -> None:
    """Draw one panel for each recording."""
    figure = new_figure(10, 0.6 + 3 * len(traces))
    for axes, trace in zip(figure.subplots(len(traces), squeeze=False)[:, 0], traces, strict=True):
        time, azimuth, talkers, posterior = np.split(trace.rows, [1, 2, 2 + MAX_TALKERS], axis=1)
        highest = int(trace.directions[-1])
        extent = (0, max(trace.hops, 1) / HOPS_PER_SECOND, trace.directions[0] - STEP / 2, highest + STEP / 2)
        talkers = np.where(np.abs(np.diff(talkers, axis=0, prepend=np.nan)) > 180, np.nan, talkers)  # no line across
        if trace.hops:
            axes.imshow(np.sqrt(posterior.T), "Blues", vmin=0, vmax=1.6, aspect="auto", origin="lower", extent=extent)
        for name, start, end, angle in trace.truth:
            colour = "tab:red" if "masker" in name else "gold"
            axes.plot([start, end], [angle, angle], color=colour, lw=8, alpha=0.55, solid_capstyle="butt", label=name)
        axes.plot(time, talkers, color="gray", lw=1, ls=":", label="talkers' tracks")
        axes.plot(time, azimuth, ".", color="navy", ms=2.5, label="main talker")
        axes.set(
            xlim=extent[:2],
            ylim=(-extent[3], extent[3]),
            yticks=range(-highest, highest + 1, highest // 3),
            title=label(trace.name),
        )
        axes.set(xlabel="time (s)", ylabel="azimuth (°, left is up)")
    handles, names = figure.axes[0].get_legend_handles_labels()
    unique = dict(zip(names, handles, strict=True))
    figure.legend(unique.values(), unique.keys(), loc="outside lower center", ncols=4, frameon=False, markerscale=4)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a name may have letters that the font lacks
        save(figure, path)
