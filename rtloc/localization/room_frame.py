"""Keeping a combiner's memory fixed in the room while the head turns, and telling front from back by the turn.

Whenever the head has turned by another step of the grid, all that the combiner remembers about directions moves a step
the other way. On the half circle, which way that is depends on whether a source is in front or behind. So the main
talker and each track have a belief: a Bayes filter over the whole circle. While the head is still, a belief has two
equal peaks, at the azimuth and at its mirror image. In a turn, only the true one goes on agreeing with the combiner.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtloc.frontend.evidence import Evidence
from rtloc.grid import (
    CIRCLE_AZIMUTHS,
    CIRCLE_DIRECTIONS,
    DIRECTIONS,
    MAX_TALKERS,
    STEP,
    Floats,
    Records,
    azimuths_of,
    frontal,
)
from rtloc.jit.compile import kernel, new_state, record, subkernel
from rtloc.localization.combiner import Combiner
from rtloc.localization.directions import around, refine, wrapped
from rtloc.localization.result import copy_condition, result_layout

_MAIN = MAX_TALKERS  # the main talker's belief follows those of the tracks
_BELIEFS = MAX_TALKERS + 1

_HYSTERESIS = 0.7  # steps by which the head must leave the grid's heading, so that jitter moves nothing
_JUMP_STEPS = 3  # a larger turn in one hop ends a gap in the yaw, in which the tracks may have followed by ear
_FOLLOWED_BY_EAR = 0.3  # the probability of that
_WRONG_SIDE = 0.002  # at each step, this share of a belief goes to its mirror image, so that a mistake can be undone

_DIFFUSION = 0.02  # of a belief, to each neighbour in each hop, as the talker may walk
_WEIGHT = 0.25  # of one hop's azimuth, since its error is much like that of the hops before
_SPREAD_DEGREES = 4.0  # of the combiner's azimuths
_SIDE_SPREAD_DEGREES = 20.0  # added to that at 90 degrees, on the half circle
_SPREAD_HOPS = 5.0  # the turn of this many hops is added too, for the delays of the sensor and of the combiner
_SPEED_ALPHA = 0.15
_OUTLIER = 9.0  # in variances. A larger squared error counts as little more than this
_SAME_TALKER_DEGREES = 22.0
_LEAST_BELIEF = 0.003  # with less than this near its azimuth, a belief is another talker's
_FRONT_PREFERENCE = 1.1  # breaks the tie until the head turns
_PEAK_STEPS = 3  # to each side of a peak, within which the belief counts as being on its side
_PRESENCE_FLOOR = 0.03

_CIRCLE = (CIRCLE_DIRECTIONS,)
STATE = record(
    beliefs=(_BELIEFS, *_CIRCLE),
    previous=_CIRCLE,
    last=_CIRCLE,
    folded=_CIRCLE,  # the azimuth that the combiner gives for each direction
    rows=np.dtype((np.int64, _CIRCLE)),  # the same as an index of its grid
    mirrors=np.dtype((np.int64, _CIRCLE)),  # the direction that it cannot tell from each; on the whole circle, itself
    heard_at=(_BELIEFS,),  # the head's offset from the grid's heading when each was last heard
    speed=np.float64,  # degrees a hop
    yaw=np.float64,
    facing=np.float64,
    p=(30,),
)


PP = dict(
    diff=0.02,
    w=0.25,
    sp=4,
    side=20,
    hops=5,
    out=4,
    quiet=0.3,
    pw=10,
    smooth=4,
    eps=0.05,
    wrong=0.002,
    birth=1,
    atten=1,
    least=1e-4,
    fwd=0,
    held=0,
    cw=3,
    lead=0,
    far=1,
    unres=1,
    delay=40,
    dk=0,
    vel=0.3,
    learn=0,
)


class RoomFrame:
    """Runs a combiner of that many `directions` under yaw, and gives its results on the whole circle.

    `facing` is the azimuth that the combiner calls 0. It is not 0 for a line of microphones that is not along y.
    """

    def __init__(self, combiner: Combiner, directions: int, facing: float) -> None:
        self._combiner = combiner
        self._spatial = combiner.spatial_state()
        folded = frontal(CIRCLE_AZIMUTHS) if directions == DIRECTIONS else CIRCLE_AZIMUTHS
        self._rows = np.searchsorted(azimuths_of(directions), folded)
        circle = np.arange(CIRCLE_DIRECTIONS)
        self._mirrors = (
            (CIRCLE_DIRECTIONS // 2 - 2 - circle) % CIRCLE_DIRECTIONS if directions == DIRECTIONS else circle
        )
        self._folding = np.eye(directions, dtype=np.float32)[self._rows]
        self._state = new_state(
            STATE,
            folded=folded,
            rows=self._rows,
            mirrors=self._mirrors,
            facing=facing,
            p=np.resize(np.array(list(PP.values())), 30),
        )
        self._beliefs = self._state["beliefs"][0]
        self._heading: float | None = None  # of the grid, which is within a step of the head's

    def start_at(self, yaw: float) -> None:
        """Take this as the head's present yaw, without a turn."""
        self._heading = self._state["yaw"] = yaw

    def combine(self, evidence: Evidence, yaws: Floats) -> Records:
        """Return the results of the next hops, at whose ends the head has these unwrapped `yaws`."""
        results = np.empty(len(yaws), result_layout(CIRCLE_DIRECTIONS))
        folded_results = self._combiner.combine_each(evidence)
        if PP["lead"]:
            from scipy.signal import lfilter

            a = PP["vel"]
            yaws = yaws + PP["lead"] * lfilter([a], [1, a - 1], np.diff(yaws, prepend=yaws[0]))
        for t, yaw in enumerate(yaws.tolist()):
            if abs(yaw - self._heading) > _HYSTERESIS * STEP:
                steps = round((yaw - self._heading) / STEP)
                self._heading += steps * STEP
                self._turn(steps)
                _place_tracks(self._state, *self._spatial[1:])
            _unfold(self._state, next(folded_results), yaw, yaw - self._heading, self._spatial.silent_hops, results, t)
            _place_tracks(self._state, *self._spatial[1:])
        return results

    def _turn(self, steps: int) -> None:
        """Move the beliefs and the combiner's maps for a turn to the left by so many steps of the grid."""
        sources = (np.arange(CIRCLE_DIRECTIONS) + steps) % CIRCLE_DIRECTIONS
        unmoved = _FOLLOWED_BY_EAR if abs(steps) > _JUMP_STEPS else 0.0
        beliefs = self._beliefs + PP["wrong"] * self._beliefs[:, self._mirrors]
        self._beliefs[:] = (1 - unmoved) * beliefs[:, sources] + unmoved * beliefs
        # Each direction of the combiner takes over what was at its two sources, by how likely a talker is at each.
        c = np.arange(72)
        K = np.exp(-0.5 * (((c[:, None] - c + 36) % 72 - 36) / PP["smooth"]) ** 2)
        weights = K @ self._beliefs.sum(axis=0) + PP["eps"]
        weights /= weights + weights[self._mirrors] * (self._mirrors != np.arange(CIRCLE_DIRECTIONS))
        moving = (1 - unmoved) * (self._folding.T * weights) @ self._folding[sources]
        if PP["fwd"]:
            old = K @ beliefs.sum(axis=0) + PP["eps"]
            old /= old + old[self._mirrors] * (self._mirrors != c)
            moving = (1 - unmoved) * (self._folding.T * old[sources]) @ self._folding[sources]
        for i, values in enumerate(self._spatial.maps):
            values[:] = moving @ values + unmoved * values
            if i == 6 and PP["birth"]:
                values[:] = -PP["delay"]
            if i == 2:
                near = np.minimum(2 * self._folding.T @ (K @ self._beliefs.sum(0)), 1)
                values *= (PP["far"] + (1 - PP["far"]) * near)[:, None]
                w2 = self._folding.T @ (weights * (1 - weights))
                values *= (1 - (1 - PP["unres"]) * np.minimum(2 * w2, 1))[:, None]
            if i == 2:
                values *= PP["atten"]


@subkernel
def _restart(s: Any, k: int, azimuth: float) -> None:
    """Unless belief `k` agrees with `azimuth`, start it again from what the other beliefs hold there."""
    belief = s.beliefs[k]
    agreement = 0.0
    for d in range(CIRCLE_DIRECTIONS):
        agreement += belief[d] * (abs(wrapped(s.folded[d] - azimuth)) < _SAME_TALKER_DEGREES)
    if agreement < s.p[13]:
        for d in range(CIRCLE_DIRECTIONS):
            total = _LEAST_BELIEF
            for other in range(_BELIEFS):
                total += s.beliefs[other, d] if other != k else 0.0
            belief[d] = total * np.exp(-((wrapped(s.folded[d] - azimuth) / STEP) ** 2)) + 1e-20


@subkernel
def _observe(s: Any, k: int, azimuth: float, cw) -> None:
    """Take one step of the Bayes filter of belief `k`, with the combiner's `azimuth`."""
    _restart(s, k, azimuth)
    belief = s.beliefs[k]
    for d in range(CIRCLE_DIRECTIONS):
        s.previous[d] = belief[d]
    side_spread = s.p[3] if s.mirrors[0] else 0.0
    diffusion = s.p[0] * (s.p[2] / (s.p[2] + side_spread * (abs(azimuth) / 90) ** 4 + s.p[4] * s.speed)) ** s.p[21]
    total = 0.0
    for d in range(CIRCLE_DIRECTIONS):
        predicted = s.previous[d] + diffusion * (s.previous[around(d - 1)] + s.previous[around(d + 1)])
        side = (abs(azimuth) + abs(s.folded[d])) / 180
        spread = s.p[2] + side_spread * side**4 + s.p[4] * s.speed
        error = (wrapped(s.folded[d] - azimuth) / spread) ** 2
        belief[d] = predicted * np.exp(np.float32(-0.5 * cw * s.p[1] * error / (1 + error / s.p[5]))) + 1e-20
        total += belief[d]
    for d in range(CIRCLE_DIRECTIONS):
        belief[d] /= total


@subkernel
def _best(s: Any, k: int, presence: Floats, presence_weight: float) -> int:
    """Return the peak of belief `k`, times the combiner's `presence` as far as that is weighted."""
    best = 0
    height = 0.0
    for d in range(CIRCLE_DIRECTIONS):
        score = s.beliefs[k, d] * (_PRESENCE_FLOOR + presence_weight * (presence[s.rows[d]] + s.p[7] * s.last[d]))
        score *= _FRONT_PREFERENCE if abs(CIRCLE_AZIMUTHS[d]) <= 90 else 1.0
        if score > height:
            best = d
            height = score
    return best


@kernel
def _place_tracks(
    state: Records, azimuth: Floats, tracks: Floats, silent_hops: NDArray[np.int64], presence: Floats
) -> None:
    """Put the combiner's tracks and main azimuth where their beliefs are. Of two peaks, take one with a talker."""
    s = state[0]
    for k in range(_BELIEFS):
        if s.beliefs[k, 0] > 0:
            folded = s.folded[_best(s, k, presence, 1.0)]
            if k == _MAIN:
                azimuth[0] = folded
            else:
                tracks[k] = folded


@kernel
def _unfold(
    state: Records, folded: Records, yaw: float, offset: float, silent_hops: NDArray[np.int64], results: Records, t: int
) -> None:
    """Update the beliefs with the combiner's one `folded` result, and write row `t` of `results` from them.

    `offset` is the head's yaw from the grid's heading.
    """
    s, given, out = state[0], folded[0], results[t]
    s.speed += (min(abs(yaw - s.yaw), STEP) + 1e-9 - s.speed) * _SPEED_ALPHA
    s.yaw = yaw
    main_track = -1
    for k in range(_BELIEFS):
        azimuth = given.azimuth if k == _MAIN else given.talkers[k]
        if not np.isnan(azimuth):
            is_heard = (
                given.active if k == _MAIN else silent_hops[k] == 0 and (azimuth == given.azimuth or s.speed < s.p[6])
            )
            if k == _MAIN and main_track >= 0:
                for d in range(CIRCLE_DIRECTIONS):
                    s.beliefs[k, d] = s.beliefs[main_track, d]
            elif (is_heard and not (s.p[15] and azimuth % STEP == 0)) or s.beliefs[k, 0] == 0:
                _observe(s, k, azimuth, given.confidence ** s.p[16])
            if is_heard:
                s.heard_at[k] = offset
                main_track = k if azimuth == given.azimuth else main_track
            best = _best(s, k, given.posterior, 0.0)
            azimuth = wrapped(refine(s.beliefs[k], best) + s.heard_at[k] - offset + s.facing)
        if k == _MAIN:
            out.azimuth = azimuth
        else:
            out.talkers[k] = azimuth

    main = s.beliefs[_MAIN]
    best = _best(s, _MAIN, given.posterior, 0.0)
    on_this_side = 0.0
    for d in range(best - _PEAK_STEPS, best + _PEAK_STEPS + 1):
        on_this_side += main[around(d)]
    shift = round(s.facing / STEP)
    for d in range(CIRCLE_DIRECTIONS):
        mirror = s.mirrors[d]
        s.last[d] = given.active * (abs(wrapped(s.folded[d] - given.azimuth)) < 15)
        share = 1.0 if mirror == d else (main[d] + 1e-12) / (main[d] + main[mirror] + 2e-12)
        out.posterior[around(d + shift)] = share * given.posterior[s.rows[d]]
        out.votes[around(d + shift)] = (
            share
            * given.votes[s.rows[d]]
            * (_FRONT_PREFERENCE if abs(CIRCLE_AZIMUTHS[d]) <= 90 and mirror != d else 1.0)
        )
    copy_condition(given, out)
    out.active = given.active
    out.confidence = given.confidence * min(on_this_side, 1.0)
    out.yaw = wrapped(yaw)
    out.bearing = wrapped(out.azimuth + yaw)
