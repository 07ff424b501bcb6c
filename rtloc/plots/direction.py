"""Direction over time, with a colour for each talker."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MultipleLocator

from rtloc.grid import AZIMUTHS, DIRECTIONS, HOPS_PER_SECOND, MAX_TALKERS, STEP, Floats, wrap
from rtloc.localization.estimates import Estimates
from rtloc.localization.summary import clock
from rtloc.localization.turns import Turn, TurnFinder
from rtloc.plots.figure import label, new_figure, save

_MAX_COLUMNS = 4000
_MAX_TICKS = 10
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600)
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f3c8d", "#8c564b")  # of the talkers


class Trace:
    """One recording's turns, and its estimates, thinned to what a picture can show. All angles are in the room."""

    def __init__(self, name: str, with_yaw: bool = False) -> None:
        self.name = name
        self.with_yaw = with_yaw
        self.hops = 0
        self._stride = 1
        self.rows = np.empty((0, 2 + MAX_TALKERS + DIRECTIONS))
        self.directions: Floats = AZIMUTHS
        self._finder = TurnFinder()
        self._turns: list[Turn] = []
        self.truth: list[tuple[str, float, float, float]] = []
        """Lines to draw behind the estimates: label, start, end, azimuth."""

    def add(self, estimates: Estimates) -> None:
        """Add the next hops."""
        self._turns += self._finder.add(estimates.records)
        kept = estimates[-self.hops % self._stride :: self._stride]
        self.directions = estimates.directions
        columns = np.arange(len(self.directions)) - np.rint(kept.yaw / STEP).astype(int)[:, None]
        posterior = np.take_along_axis(kept.posterior, columns % len(self.directions), 1) * kept.active[:, None]
        bearing = np.where(kept.active, kept.bearing, np.nan)
        shown = np.column_stack([kept.time, bearing, wrap(kept.talkers + kept.yaw[:, None]), posterior])
        self.rows = np.concatenate([self.rows, shown]) if self.hops else shown
        self.hops += len(estimates)
        while len(self.rows) > _MAX_COLUMNS:
            self.rows = self.rows[::2]
            self._stride *= 2

    def finish(self) -> list[Turn]:
        """Return all the turns, at the end of the recording."""
        self._turns += self._finder.finish()
        return self._turns


def _draw_turns(axes: Axes, turns: Sequence[Turn]) -> None:
    for talker in sorted({turn.talker for turn in turns}):
        _, starts, ends, bearings, _ = np.array([turn for turn in turns if turn.talker == talker]).T
        axes.hlines(bearings, starts, ends, _COLOURS[talker - 1], lw=7, alpha=0.9, label=f"talker {talker}")


def _label_time(axes: Axes, seconds: float) -> None:
    hours = _TICK_SECONDS[-1] * np.ceil(seconds / _MAX_TICKS / _TICK_SECONDS[-1])
    axes.xaxis.set_major_locator(MultipleLocator(next((s for s in _TICK_SECONDS if seconds <= s * _MAX_TICKS), hours)))
    axes.xaxis.set_major_formatter(lambda time, _: clock(time).removesuffix(".0"))
    axes.set(xlim=(0, seconds), xlabel="time (minutes:seconds)")


def plot_traces(traces: Sequence[Trace], path: Path) -> None:
    """Draw one panel for each recording."""
    figure = new_figure(10, 0.6 + 3 * len(traces))
    for axes, trace in zip(figure.subplots(len(traces), squeeze=False)[:, 0], traces, strict=True):
        time, bearing, talkers, posterior = np.split(trace.rows, [1, 2, 2 + MAX_TALKERS], axis=1)
        highest = int(trace.directions[-1])
        extent = (0, max(trace.hops, 1) / HOPS_PER_SECOND, trace.directions[0] - STEP / 2, highest + STEP / 2)
        talkers = np.where(np.abs(np.diff(talkers, axis=0, prepend=np.nan)) > 180, np.nan, talkers)  # no line across
        if trace.hops:
            axes.imshow(np.sqrt(posterior.T), "Greys", vmin=0, vmax=2.5, aspect="auto", origin="lower", extent=extent)
        for name, start, end, angle in trace.truth:
            colour = "tab:red" if "masker" in name else "gold"
            axes.hlines(angle, start, end, colour, lw=14, alpha=0.5, label=name, zorder=1)
        axes.plot(time, talkers, color="gray", lw=0.7, ls=":", label="talkers' tracks")
        if not trace.truth:  # the turns would hide it
            _draw_turns(axes, trace.finish())
        axes.plot(time, bearing, ".", color="black", ms=3.5 if trace.truth else 1.5, mew=0, label="main talker")
        axes.set(ylim=(-extent[3], extent[3]), yticks=range(-highest, highest + 1, highest // 3))
        axes.set(title=label(trace.name), ylabel=f"{'bearing' if trace.with_yaw else 'azimuth'} (°, left is up)")
        _label_time(axes, extent[1])
    legends = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    unique = {name: handle for legend in legends for handle, name in legend}
    figure.legend(unique.values(), unique.keys(), loc="outside lower center", ncols=7, frameon=False, markerscale=4)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a name may have letters that the font lacks
        save(figure, path)
