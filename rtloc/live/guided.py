"""Recording a user's voice from one place after another."""

from collections.abc import Callable, Sequence

import numpy as np

from rtloc.calibration.takes import Take, nominal_for
from rtloc.errors import RtlocError
from rtloc.geometry.microphones import Microphones
from rtloc.grid import Floats, wrap
from rtloc.live.sources import Source
from rtloc.localization.summary import direction

_AROUND = (0, 45, 90, 135, 180, -135, -90, -45)  # degrees
_IN_FRONT = (-90, -45, 0, 45, 90)
_TAKE_SECONDS = 8
_MOVING_SECONDS = 4


def record_parts(
    source: Source, places: Sequence[str], seconds: int, moving_seconds: int, say: Callable[[str], None]
) -> list[Floats]:
    """Start the source, and ask for `seconds` of speech from each place. The first `moving_seconds` are left out."""
    rate = source.sample_rate
    parts = []
    source.start()
    blocks = source.blocks()
    for place in places:
        say(f"speak now, for {seconds} seconds, from {place}")
        recorded = []
        frames = 0
        while frames < seconds * rate and (block := next(blocks, None)):
            recorded.append(block.audio)
            frames += len(block.audio)
        if frames < (moving_seconds + 1) * rate:
            raise RtlocError(f"{source.name} ended too soon. It needs {seconds} s from each of {len(places)} places")
        parts.append(np.concatenate(recorded)[moving_seconds * rate :])
    return parts


def record_takes(source: Source, say: Callable[[str], None]) -> tuple[Microphones, list[Take]]:
    """Guide the user round a device, or along the front of a line. Returns its nominal microphones and the takes."""
    nominal = nominal_for(source.microphones, source.channels)
    facing = nominal.line_facing
    azimuths = wrap(_AROUND if facing is None else np.add(_IN_FRONT, facing)).tolist()
    say(
        f"stand 1 to 2 m from the microphones. You have {_MOVING_SECONDS} s to reach each of {len(azimuths)} directions"
    )
    places = [direction(azimuth) for azimuth in azimuths]
    parts = record_parts(source, places, _TAKE_SECONDS, _MOVING_SECONDS, say)
    names = (f"the speech from {place}" for place in places)
    return nominal, [Take(*take, source.sample_rate) for take in zip(names, azimuths, parts, strict=True)]
