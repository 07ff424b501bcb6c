"""The measured responses of an array, as a room for scenes."""

from pathlib import Path

import numpy as np

from rtloc.errors import RtlocError
from rtloc.geometry.channels import checked_channels
from rtloc.geometry.microphones import Microphones
from rtloc.io.sofa import read_array_sofa
from rtloc.scenes.rooms import MeasuredRoom


def read_measured_array(
    path: Path, microphones: Microphones | None = None, channels: tuple[int, ...] | None = None
) -> tuple[Microphones, MeasuredRoom]:
    """Read the receivers of a SOFA file that `channels` picks, or all. `microphones` replace the file's positions."""
    responses, positions = read_array_sofa(path)
    count = len(positions)
    if microphones is None:
        picked = [number - 1 for number in channels or range(1, count + 1) if 1 <= number <= count]
        nominal = Microphones.from_positions(positions[picked], str(path))
    else:
        nominal = microphones
    if channels is None and count != len(nominal):
        raise RtlocError(f"{path} has {count} receivers for {len(nominal)} microphones. Choose theirs with --channels")
    chosen = checked_channels(str(path), count, channels, nominal.alone())
    room = MeasuredRoom(responses.name, responses.azimuths, responses.impulses[:, np.subtract(chosen, 1)])
    return nominal if microphones and not channels else nominal.on_channels(chosen, count), room
