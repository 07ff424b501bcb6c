"""Telling front from back by a turn of the head.

The main talker and each track have a belief: a Bayes filter over the whole circle, which takes the combiner's azimuths
as its observations. While the head is still, a belief from the half circle has two equal peaks, at the azimuth and at
its mirror image. In a turn, only the true one goes on agreeing with the combiner. The constants were chosen on
validation scenes with a turning head, and with a talker who walks.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtloc.grid import CIRCLE_AZIMUTHS, CIRCLE_DIRECTIONS, MAX_TALKERS, STEP, Floats, Records
from rtloc.jit.compile import kernel, record, subkernel
from rtloc.localization.directions import around, refine, wrapped
from rtloc.localization.result import copy_condition

_MAIN = MAX_TALKERS  # the main talker's belief follows those of the tracks
_BELIEFS = MAX_TALKERS + 1

# An observation's error.
_SPREAD_DEGREES = 4.0
_SIDE_SPREAD_DEGREES = 20.0  # added at 90 degrees, on the half circle
_SPREAD_HOPS = 5.0  # the turn of this many hops is added too, for the delays of the sensor and of the combiner
_OUTLIER = 4.0  # in variances. No squared error counts for more than this
_WEIGHT = 0.2  # of a hop at full confidence, since its error is much like that of the hops before
# A hop's weight is its confidence to this power, so that doubtful hops count for little. During a turn their azimuth
# often lags, and that would favour the wrong one of front and back.
_CONFIDENCE_EXPONENT = 6

# The share of a belief that goes to each neighbour in a hop, as the talker may walk. It is less where observations are
# too coarse to follow a walk, so that a talker at the side keeps the bearing that was measured nearer to the middle.
_DIFFUSION = 0.08
_STILL_DEGREES_PER_HOP = 0.3  # in a faster turn, a track that is not the main talker's may be a stale memory
_SAME_TALKER_DEGREES = 22.0
_LEAST_AGREEMENT = 1e-4  # with less than this near its azimuth, a belief was another talker's
_UNKNOWN_PLACE = 0.003  # a new belief's prior, beside the other beliefs
_FRONT_PREFERENCE = 1.1  # breaks the tie until the head turns
_PEAK_STEPS = 3  # to each side of a peak, within which a belief counts toward the confidence
_ABSENT = 0.03  # the support of a direction where the combiner hears nobody
_MAIN_SUPPORT = 10.0  # that of the main talker's direction
_TINY = 1e-20

_CIRCLE = (CIRCLE_DIRECTIONS,)
STATE = record(
    beliefs=(_BELIEFS, *_CIRCLE),  # zeros until there is such a talker
    previous=_CIRCLE,
    folded=_CIRCLE,  # the azimuth that the combiner gives for each direction
    preference=_CIRCLE,
    support=_CIRCLE,
    rows=np.dtype((np.int64, _CIRCLE)),  # `folded` as an index of the combiner's grid
    mirrors=np.dtype((np.int64, _CIRCLE)),  # the direction that the combiner cannot tell from each, or else itself
    heard_at=(_BELIEFS,),  # the head's offset from the grid's heading when each talker was last heard
    heard_azimuth=np.float64,  # the combiner's main azimuth in the latest hop, or NaN if nobody talked
    facing=np.float64,
    is_folded=np.bool_,
)


def preference_of(mirrors: NDArray[np.int64]) -> Floats:
    """Return each direction's weight in a tie with its mirror image."""
    return np.where(np.abs(CIRCLE_AZIMUTHS) < np.abs(CIRCLE_AZIMUTHS[mirrors]), _FRONT_PREFERENCE, 1.0)


@subkernel
def _restart(s: Any, k: int, azimuth: float) -> None:
    """Unless belief `k` agrees with `azimuth`, start it again from what the other beliefs hold there."""
    belief = s.beliefs[k]
    agreement = 0.0
    for d in range(CIRCLE_DIRECTIONS):
        agreement += belief[d] * (abs(wrapped(s.folded[d] - azimuth)) < _SAME_TALKER_DEGREES)
    if agreement < _LEAST_AGREEMENT:
        for d in range(CIRCLE_DIRECTIONS):
            total = _UNKNOWN_PLACE
            for other in range(_BELIEFS):
                total += s.beliefs[other, d] if other != k else 0.0
            belief[d] = total * np.exp(-((wrapped(s.folded[d] - azimuth) / STEP) ** 2)) + _TINY


@subkernel
def _spread(s: Any, azimuth: float, speed: float) -> float:
    return _SPREAD_DEGREES + s.is_folded * _SIDE_SPREAD_DEGREES * (azimuth / 90) ** 4 + _SPREAD_HOPS * speed


@subkernel
def _observe(s: Any, k: int, azimuth: float, confidence: float, speed: float) -> None:
    """Take one step of the Bayes filter of belief `k`, with the combiner's `azimuth`."""
    _restart(s, k, azimuth)
    belief = s.beliefs[k]
    for d in range(CIRCLE_DIRECTIONS):
        s.previous[d] = belief[d]
    diffusion = _DIFFUSION * (_SPREAD_DEGREES / _spread(s, azimuth, speed)) ** 2
    weight = _WEIGHT * confidence**_CONFIDENCE_EXPONENT
    total = 0.0
    for d in range(CIRCLE_DIRECTIONS):
        predicted = s.previous[d] + diffusion * (s.previous[around(d - 1)] + s.previous[around(d + 1)])
        error = (wrapped(s.folded[d] - azimuth) / _spread(s, (abs(azimuth) + abs(s.folded[d])) / 2, speed)) ** 2
        belief[d] = predicted * np.exp(np.float32(-0.5 * weight * error / (1 + error / _OUTLIER))) + _TINY
        total += belief[d]
    for d in range(CIRCLE_DIRECTIONS):
        belief[d] /= total


@subkernel
def _peak(belief: Floats, weights: Floats) -> int:
    best = 0
    for d in range(CIRCLE_DIRECTIONS):
        best = d if belief[d] * weights[d] > belief[best] * weights[best] else best
    return best


@kernel
def place_tracks(state: Records, azimuth: Floats, tracks: Floats, presence: Floats) -> None:
    """Put the combiner's main `azimuth` and `tracks` where their beliefs are. Of two peaks, take one with a talker."""
    s = state[0]
    for d in range(CIRCLE_DIRECTIONS):
        is_main = abs(wrapped(s.folded[d] - s.heard_azimuth)) < _PEAK_STEPS * STEP
        s.support[d] = s.preference[d] * (_ABSENT + presence[s.rows[d]] + _MAIN_SUPPORT * is_main)
    for k in range(MAX_TALKERS):
        if s.beliefs[k, 0] > 0:
            tracks[k] = s.folded[_peak(s.beliefs[k], s.support)]
    if s.beliefs[_MAIN, 0] > 0:
        azimuth[0] = s.folded[_peak(s.beliefs[_MAIN], s.support)]


@subkernel
def _azimuth_of(s: Any, k: int, offset: float) -> float:
    """Read belief `k` off. Since the talker was last heard, the head may have turned by a part of a step."""
    return wrapped(refine(s.beliefs[k], _peak(s.beliefs[k], s.preference)) + s.heard_at[k] - offset + s.facing)


@subkernel
def _unfold_posterior(s: Any, given: Any, out: Any) -> None:
    """Share the combiner's posterior and votes between each two mirror images, and its confidence likewise."""
    main = s.beliefs[_MAIN]
    shift = round(s.facing / STEP)
    for d in range(CIRCLE_DIRECTIONS):
        mirror = s.mirrors[d]
        share = 1.0 if mirror == d else (main[d] + _TINY) / (main[d] + main[mirror] + 2 * _TINY)
        out.posterior[around(d + shift)] = share * given.posterior[s.rows[d]]
        out.votes[around(d + shift)] = share * given.votes[s.rows[d]] * s.preference[d]
    best = _peak(main, s.preference)
    near_peak = 0.0
    for d in range(best - _PEAK_STEPS, best + _PEAK_STEPS + 1):
        near_peak += main[around(d)]
    out.confidence = given.confidence * min(near_peak, 1.0)


@kernel
def unfold(
    state: Records,
    folded: Records,
    silent_hops: NDArray[np.int64],
    yaw: float,
    offset: float,
    speed: float,
    results: Records,
    t: int,
) -> None:
    """Update the beliefs with the combiner's one `folded` result, and write row `t` of `results` from them.

    `offset` is the head's turn from the grid's heading, and `speed` its degrees a hop.
    """
    s, given, out = state[0], folded[0], results[t]
    s.heard_azimuth = given.azimuth if given.active else np.nan
    main_track = -1
    for k in range(_BELIEFS):
        azimuth = given.azimuth if k == _MAIN else given.talkers[k]
        if not np.isnan(azimuth):
            is_heard = given.active and (k == _MAIN or silent_hops[k] == 0)
            is_heard = is_heard and (azimuth == given.azimuth or speed < _STILL_DEGREES_PER_HOP)
            if k == _MAIN and main_track >= 0:
                for d in range(CIRCLE_DIRECTIONS):
                    s.beliefs[k, d] = s.beliefs[main_track, d]
            elif is_heard or s.beliefs[k, 0] == 0:
                _observe(s, k, azimuth, given.confidence, speed)
            if is_heard:
                s.heard_at[k] = offset
                main_track = k if azimuth == given.azimuth else main_track
            azimuth = _azimuth_of(s, k, offset)
        if k == _MAIN:
            out.azimuth = azimuth
        else:
            out.talkers[k] = azimuth
            out.heard_talkers[k] = given.talkers[k] + s.facing
            out.presence[k] = given.presence[k] * (speed < _STILL_DEGREES_PER_HOP)
    _unfold_posterior(s, given, out)
    copy_condition(given, out)
    out.active = given.active
    out.yaw = wrapped(yaw)
    out.heard_azimuth = given.azimuth + s.facing
    out.facing = s.facing if s.is_folded else np.nan
    out.bearing = wrapped(out.azimuth + yaw)
