"""Whether the input's cues fit the model's head.

A direction comes mostly from the delay between the ears, and implies a level difference that grows with frequency. If
clear speech keeps showing another, the microphones are not on the kind of head that the model knows: bare microphones
give a delay with no level difference. Only the rise of the level difference from low bands to high is compared, so
unequal microphone gains do not count; and only its size, so a masker from the other side does not either.
"""

from typing import Any

import numpy as np

from rtloc.dsp.correlation import coherence
from rtloc.dsp.gammatone import CENTRES
from rtloc.dsp.jit import part, record
from rtloc.dsp.lanes import load, maximum, minimum, total
from rtloc.grid import BANDS, DIRECTIONS, LAGS, Floats

_RANGES = np.array([CENTRES < 500, CENTRES > 1500], np.float32)
_COHERENT = 0.7  # reverberation evens the levels out, so only bands above this correlation count
_MEMORY = 600.0  # of weight, which is about 3 s of clear speech
_ENOUGH = 50.0
_OFF_CENTRE = 2  # grid steps; straight ahead, every pair of microphones agrees
_LEAST = 0.45  # natural log of an energy ratio: 2 dB
_ENTER, _LEAVE = 0.75, 0.65  # the error as a share of the larger of the two level differences

STATE = record(
    expected=(DIRECTIONS, BANDS),
    means=np.dtype((np.float64, (2, 3))),  # for low and high bands: weight, seen and expected level difference
    seen=np.float64,  # weighted sums of the size of the rise, and of what the model expects
    due=np.float64,
    weight=np.float64,
    mismatch=np.bool_,
)


@part
def observe(s: Any, cues: Floats, speech: Floats, direction: int) -> None:
    """Take a hop in which each band is `speech` (bands,) to a degree from 0 to 1, from a talker at `direction`."""
    trust = minimum(maximum((coherence(cues) - _COHERENT) * 10.0, 0.0), 1.0) * maximum(3.0 * load(speech, 0) - 2.0, 0.0)
    for high in range(2):  # a syllable's worth, since its low and high bands rarely sound in the same hop
        weights = trust * load(_RANGES, high)
        s.means[high, 0] = 0.9 * s.means[high, 0] + 0.1 * total(weights) + 1e-9
        s.means[high, 1] = 0.9 * s.means[high, 1] + 0.1 * total(weights * load(cues, LAGS)) + 1e-30
        s.means[high, 2] = 0.9 * s.means[high, 2] + 0.1 * total(weights * load(s.expected, direction)) + 1e-30
    if abs(direction - DIRECTIONS // 2) >= _OFF_CENTRE:
        weight = min(s.means[0, 0], s.means[1, 0])
        keep = 1 - weight / _MEMORY
        s.weight = keep * s.weight + weight
        s.seen = keep * s.seen + weight * abs(s.means[1, 1] / s.means[1, 0] - s.means[0, 1] / s.means[0, 0])
        s.due = keep * s.due + weight * abs(s.means[1, 2] / s.means[1, 0] - s.means[0, 2] / s.means[0, 0])
        size = max(s.seen, s.due)
        sure = s.weight > _ENOUGH and size > _LEAST * s.weight
        s.mismatch = sure and abs(s.seen - s.due) > (_LEAVE if s.mismatch else _ENTER) * size
