"""Keeping a combiner's memory fixed in the room while the head turns.

Whenever the head has turned by another step of the grid, all that the combiner remembers about directions moves a step
the other way. On the half circle, which way that is depends on whether a source is in front or behind, which the
`beliefs` tell.
"""

import numpy as np

from rtloc.frontend.evidence import Evidence
from rtloc.grid import CIRCLE_AZIMUTHS, CIRCLE_DIRECTIONS, DIRECTIONS, STEP, Floats, Records, azimuths_of, frontal, wrap
from rtloc.jit.compile import new_state
from rtloc.localization import beliefs
from rtloc.localization.combiner import Combiner
from rtloc.localization.result import result_layout

_HYSTERESIS_STEPS = 0.7  # by which the head must leave the grid's heading, so that jitter moves nothing
_LEAD_HOPS = 3.0  # a turn is extrapolated this far, which suits a sensor that is 0 to 50 ms late
_VELOCITY_ALPHA = 0.3
_SLOW_ALPHA = 0.15
_SWAY_DEGREES = 7.5  # a head that stays within this is still, as far as new tracks go
_JUMP_STEPS = 3  # a larger turn in one hop ends a gap in the yaw, in which the tracks may have followed by ear
_FOLLOWED_BY_EAR = 0.3  # the probability of that
_WRONG_SIDE = 0.002  # at each step, this share of a belief goes to its mirror image, so that a mistake can be undone
_REACH_DEGREES = 20.0  # the memory this near to a talker moves with that talker
_NOBODY = 0.05  # far from all talkers, it moves half one way and half the other

_CIRCLE = np.arange(CIRCLE_DIRECTIONS)
_REACH = np.exp(-0.5 * np.square(wrap(CIRCLE_AZIMUTHS[:, None] - CIRCLE_AZIMUTHS) / _REACH_DEGREES)).astype(np.float32)


class RoomFrame:
    """Runs a combiner of that many `directions` under yaw, and gives its results on the whole circle.

    `facing` is the azimuth that the combiner calls 0, which is not 0 for a line of microphones that is not along y.
    `yaw` is the head's heading at the start.
    """

    def __init__(self, combiner: Combiner, directions: int, facing: float, yaw: float) -> None:
        self._combiner = combiner
        self._spatial = combiner.spatial_state()
        is_folded = directions == DIRECTIONS
        folded = frontal(CIRCLE_AZIMUTHS) if is_folded else CIRCLE_AZIMUTHS
        rows = np.searchsorted(azimuths_of(directions), folded)
        self._mirrors = np.searchsorted(CIRCLE_AZIMUTHS, wrap(180 - CIRCLE_AZIMUTHS)) if is_folded else _CIRCLE
        self._folding = np.eye(directions, dtype=np.float32)[rows]
        grid = {"folded": folded, "rows": rows, "mirrors": self._mirrors, "is_folded": is_folded, "facing": facing}
        preference = beliefs.preference_of(self._mirrors)
        self._state = new_state(beliefs.STATE, preference=preference, heard_azimuth=np.nan, **grid)
        self._beliefs = self._state["beliefs"][0]
        self._yaw = yaw
        self._heading = self._settled_heading = yaw  # of the grid, which is within a step of the head's
        self._velocity = self._slow_velocity = 0.0  # running means, in degrees a hop

    def combine(self, evidence: Evidence, yaws: Floats) -> Records:
        """Return the results of the next hops, at whose ends the head has these unwrapped `yaws`."""
        results = np.empty(len(yaws), result_layout(CIRCLE_DIRECTIONS))
        folded_results = self._combiner.combine_each(evidence)
        spatial = self._spatial
        for t, yaw in enumerate(yaws.tolist()):
            predicted = self._predict(yaw)
            if abs(predicted - self._heading) > _HYSTERESIS_STEPS * STEP:
                self._turn(round((predicted - self._heading) / STEP))
            beliefs.place_tracks(self._state, spatial.azimuth, spatial.tracks, spatial.presence)
            offset, speed = predicted - self._heading, abs(self._slow_velocity)
            beliefs.unfold(self._state, next(folded_results), spatial.silent_hops, yaw, offset, speed, results, t)
        return results

    def _predict(self, yaw: float) -> float:
        """Take the next hop's yaw, and extrapolate it. A jump is no motion that goes on."""
        turn = yaw - self._yaw
        self._yaw = yaw
        self._velocity += (turn * (abs(turn) < _JUMP_STEPS * STEP) - self._velocity) * _VELOCITY_ALPHA
        self._slow_velocity += (min(max(turn, -STEP), STEP) - self._slow_velocity) * _SLOW_ALPHA
        return yaw + _LEAD_HOPS * self._velocity

    def _turn(self, steps: int) -> None:
        """Move the beliefs and the combiner's maps for a turn to the left by so many steps of the grid."""
        self._heading += steps * STEP
        sources = (_CIRCLE + steps) % CIRCLE_DIRECTIONS
        unmoved = _FOLLOWED_BY_EAR if abs(steps) > _JUMP_STEPS else 0.0
        before = self._beliefs + _WRONG_SIDE * self._beliefs[:, self._mirrors]
        self._beliefs[:] = ((1 - unmoved) * before[:, sources] + unmoved * before) / (1 + _WRONG_SIDE)
        # Each direction of the combiner takes over what was at its two sources, by how likely a talker is at each.
        weights = _REACH @ self._beliefs.sum(axis=0) + _NOBODY
        weights /= weights + weights[self._mirrors] * (self._mirrors != _CIRCLE)
        moving = (1 - unmoved) * (self._folding.T * weights) @ self._folding[sources]
        for values in self._spatial.maps:
            values[:] = moving @ values + unmoved * values
        if abs(self._heading - self._settled_heading) > _SWAY_DEGREES:
            self._settled_heading = self._heading
            self._combiner.note_turn()
