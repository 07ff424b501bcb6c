"""Localization scores, drawn as the paper's Figures 2 to 4."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rtloc.plots.figure import label, new_figure, save

type Summary = Sequence[Mapping[str, Any]]
_EXPERIMENT_1 = ("nmf-offline", "nmf-rev", "nmf-sdr")  # the NMF variants that Figure 2 compares


def _series(summary: Summary, system: str, group: str) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """A group's values, their scores, and the lengths of the error bars."""
    rows = [row for row in summary if (row["system"], row["group"]) == (system, group)]
    score, low, high = (np.array([row[f"within_5{end}"] for row in rows]) for end in ("", "_low", "_high"))
    return [row["value"] for row in rows], score, np.abs([score - low, high - score])


def _finish(figure: Figure, panels: Sequence[Axes], path: Path) -> None:
    for axes in panels:
        axes.set(ylim=(0, 101), ylabel="% within 5°", axisbelow=True)
        axes.grid(axis="y", alpha=0.3)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    save(figure, path)


def _by_ratio_and_room(summary: Summary, colours: Mapping[str, str], t60s: Mapping[str, float], path: Path) -> None:
    figure = new_figure(11, 4)
    by_ratio, by_room = figure.subplots(1, 2)
    for system, colour in colours.items():
        style: dict[str, Any] = {"color": colour, "marker": "o", "ms": 4, "capsize": 2, "label": label(system)}
        by_ratio.errorbar(*_series(summary, system, "ratio"), **style)
        rooms, scores, bars = _series(summary, system, "room")
        order = np.argsort([t60s.get(room, np.inf) for room in rooms], kind="stable")
        names = [label(room) + (f"\n{t60s[room]:.2f} s" if room in t60s else "") for room in np.array(rooms)[order]]
        by_room.errorbar(names, scores[order], bars[:, order], **style)
    by_ratio.set(xlabel="talker-to-masker ratio (dBA)")
    by_room.set(xlabel="room, and T60 measured from its responses")
    _finish(figure, [by_ratio, by_room], path)


def _by_masker(summary: Summary, colours: Mapping[str, str], path: Path) -> None:
    figure = new_figure(11, 4)
    axes = figure.subplots()
    for place, (system, colour) in enumerate(colours.items()):
        maskers, scores, bars = _series(summary, system, "masker")
        width = 0.8 / len(colours)
        centres = np.arange(len(maskers)) + (place + 0.5) * width - 0.4
        axes.bar(centres, scores, width, yerr=bars, color=colour, capsize=2, label=label(system))
        axes.set_xticks(range(len(maskers)), map(label, maskers))
    _finish(figure, [axes], path)


def plot_results(summary: Summary, t60s: Mapping[str, float], folder: Path) -> None:
    """Write figure-3.png (by masker), figure-4.png (by ratio and room) and, for the NMF variants, figure-2.png."""
    systems = dict.fromkeys(row["system"] for row in summary)
    colours = {system: f"C{number}" for number, system in enumerate(systems)}
    variants = {system: colours[system] for system in _EXPERIMENT_1 if system in colours}
    if len(variants) == len(_EXPERIMENT_1):
        _by_ratio_and_room(summary, variants, t60s, folder / "figure-2.png")
        colours = {system: colour for system, colour in colours.items() if system not in _EXPERIMENT_1[1:]}
    _by_masker(summary, colours, folder / "figure-3.png")
    _by_ratio_and_room(summary, colours, t60s, folder / "figure-4.png")
