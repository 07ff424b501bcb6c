"""From what a user gives as `microphones`, and from what a calibrated model holds, to `Microphones`."""

import os
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtloc.dsp.samples import check_layout
from rtloc.errors import RtlocError
from rtloc.geometry.known_devices import DEVICES, known_microphones
from rtloc.geometry.microphones import MAX_CHANNELS, Microphones
from rtloc.grid import CIRCLE_DIRECTIONS
from rtloc.io.tables import read_columns
from rtloc.model.model import Model

type MicrophonesLike = Microphones | float | str | os.PathLike[str] | ArrayLike | None
"""A spacing in metres, a known device's name, a CSV file, or positions. None is two ears, or the model's own."""

_SAME_POSITION = 1e-4  # metres


def _parse(given: MicrophonesLike) -> Microphones | None:
    if given is None or isinstance(given, Microphones):
        return given
    if isinstance(given, str):
        if given.casefold() in DEVICES:
            return known_microphones(given.casefold())
        with suppress(ValueError):
            given = float(given)
    if isinstance(given, Real):
        return Microphones.from_spacing(float(given))
    if not isinstance(given, str | os.PathLike):
        return Microphones.from_positions(given)
    if not Path(given).is_file():
        raise RtlocError(f"microphones {given} are not a spacing in metres, a CSV file or one of: {', '.join(DEVICES)}")
    return Microphones.from_positions(read_columns(Path(given), ("x", "y"), ("z",)), os.fspath(given))


def with_microphones(model: Model, microphones: Microphones) -> Model:
    """Return the model with calibrated microphones, which it then uses in place of two ears."""
    channels = [*microphones.channels, microphones.channel_count]
    parts = {"positions": microphones.positions, "corrections": microphones.corrections, "gains": microphones.gains}
    return model.updated(
        tensors={f"microphones.{name}": part for name, part in (parts | {"channels": channels}).items()}
    )


def has_microphones(model: Model) -> bool:
    """Whether a model is a calibration of microphones."""
    return "microphones.positions" in model.tensors


def _calibrated(model: Model) -> Microphones:
    positions = model.tensor("microphones.positions", (None, 3)).astype(float).round(6)
    count = len(positions)
    *channels, channel_count = map(int, model.tensor("microphones.channels", (count + 1,)))
    if not 1 <= min(channels) <= max(channels) <= channel_count <= MAX_CHANNELS:
        raise model.damaged("its microphones' channels are out of range")
    return replace(
        Microphones.from_positions(positions, model.name).on_channels(tuple(channels), channel_count),
        corrections=model.tensor("microphones.corrections", (count, CIRCLE_DIRECTIONS)),
        gains=model.tensor("microphones.gains", (count,)),
    )


def resolve_microphones(given: MicrophonesLike, model: Model) -> Microphones | None:
    """Return the microphones to use with a model, or None for two ears."""
    microphones = _parse(given)
    if not has_microphones(model):
        return microphones
    own = _calibrated(model)
    if microphones is None:
        return own
    if len(microphones) != len(own) or np.abs(microphones.positions - own.positions).max() > _SAME_POSITION:
        raise RtlocError(f"model {model.name} is calibrated for other microphones. Give the model or the microphones")
    return own.on_channels(microphones.channels, microphones.channel_count)


def microphone_columns(block: ArrayLike, microphones: Microphones | None) -> NDArray[Any]:
    """Check a block (frames, channels) of a stream, and return the columns of its microphones, or its two ears."""
    audio = np.asarray(block)
    check_layout(audio, microphones.channel_count if microphones else 2)
    return audio if microphones is None or microphones.columns is None else audio.take(microphones.columns, axis=1)
