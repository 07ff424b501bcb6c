"""Separation's masks."""

from pathlib import Path

import numpy as np

from rtloc.grid import Floats
from rtloc.localization.summary import direction
from rtloc.plots.figure import label, new_figure, save

_MAX_COLUMNS = 2000


def _averaged(masks: Floats, columns: int, step: int) -> Floats:
    return masks[..., : columns * step].reshape(*masks.shape[:2], columns, step).mean(axis=3)


class MaskPicture:
    """Gathers masks block by block, averaged down to a bounded number of columns."""

    def __init__(self) -> None:
        self._step = 1  # STFT frames in a column
        self._columns: list[Floats] = []
        self._waiting: list[Floats] = []

    def add(self, masks: Floats) -> None:
        """Take the next masks (sources, bins, frames)."""
        masks = np.concatenate([*self._waiting, masks], axis=2)
        whole = masks.shape[2] // self._step
        self._waiting = [masks[..., whole * self._step :]]
        columns = np.concatenate([*self._columns, _averaged(masks, whole, self._step)], axis=2)
        if columns.shape[2] > _MAX_COLUMNS:
            if columns.shape[2] % 2:  # the last column has no pair yet, so it goes back to the waiting frames
                self._waiting.insert(0, np.repeat(columns[..., -1:], self._step, axis=2))
            columns = _averaged(columns, columns.shape[2] // 2, 2)
            self._step *= 2
        self._columns = [columns]

    def save(self, title: str, azimuths: Floats, seconds: float, hertz: float, path: Path) -> None:
        """Draw a panel for each source."""
        figure = new_figure(10, 0.8 + 2.2 * len(azimuths))
        panels = figure.subplots(len(azimuths), sharex=True, squeeze=False)[:, 0]
        for number, (axes, mask) in enumerate(zip(panels, np.concatenate(self._columns, axis=2), strict=True)):
            extent = (0, seconds, 0, hertz / 1000)
            image = axes.imshow(mask, "magma", aspect="auto", origin="lower", extent=extent, vmin=0, vmax=1)
            axes.set(title=f"source {number + 1}: {direction(azimuths[number])}", ylabel="kHz")
        panels[-1].set(xlabel="seconds")
        figure.colorbar(image, ax=panels, label="share")
        figure.suptitle(label(title))
        save(figure, path)
