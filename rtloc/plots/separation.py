"""Separation's scores, drawn as Figure 2 of Alinaghi et al. (2011)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rtloc.plots.figure import label, new_figure, save
from rtloc.plots.results import Summary

_PANELS = (("00", 60), ("11G", 60), ("omegaG", 30), ("omegaG", 60))


def _draw(summary: Summary, panels: Sequence[tuple[str, str, Any]], xlabel: str, path: Path) -> None:
    """Each panel is given as its mode, the key on its x axis ("room" or "angle"), and the other key's fixed value."""
    figure = new_figure(10, 7)
    systems = list(dict.fromkeys(row["system"] for row in summary))
    for axes, (mode, key, fixed) in zip(figure.subplots(2, 2, sharey=True).flat, panels, strict=True):
        other = "angle" if key == "room" else "room"
        for system in systems:
            method, _, its_mode = system.partition(" ")
            rows = [
                r
                for r in summary
                if (r["system"], r[other]) == (system, fixed) and r[key] not in ("all", "reverberant")
            ]
            if rows and (its_mode == mode or not method.startswith("binaural")):
                places = [label(row[key]) if isinstance(row[key], str) else row[key] for row in rows]
                bars = [row["sdr_high"] - row["sdr"] for row in rows]
                style = "o-." if method == "binaural" else "o-"
                axes.errorbar(
                    places, [row["sdr"] for row in rows], bars, fmt=style, ms=4, capsize=2, label=label(system)
                )
        axes.set(title=f"mode {mode}, {other} {label(fixed)}", xlabel=xlabel, ylabel="SDR (dB)")
        axes.grid(alpha=0.3)
        if axes.has_data():
            axes.legend(frameon=False)
    save(figure, path)


def plot_separation(summary: Summary, rooms_label: str, folder: Path) -> None:
    """Write figure-2.png, by room or T60, and by-angle.png."""
    _draw(summary, [(mode, "room", angle) for mode, angle in _PANELS], rooms_label, folder / "figure-2.png")
    by_angle = [(mode, "angle", "all") for mode in ("00", "11G", "omega", "omegaG")]
    _draw(summary, by_angle, "degrees apart", folder / "by-angle.png")
