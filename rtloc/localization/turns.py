"""Who spoke when. A talker is known by their bearing in the room, and not by their voice.

Talk is first cut into segments, each from one place and without a gap. A segment gets its talker only once it is
whole, since a turn of the head may tell two places apart late in it. A talker's segments then join into turns.
"""

from __future__ import annotations  # so that help() shows the types by their short names

import logging
import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rtloc.dsp.checks.conditions import CONDITIONS
from rtloc.grid import HOPS_PER_SECOND, Floats, Records
from rtloc.localization.advice import MISWIRED
from rtloc.localization.places import Place, errors_of

MAX_NUMBERED_TALKERS = 8

_STEP_HOPS = 4  # one hop in this many is read, since neighbouring hops say nearly the same
_STEPS_PER_SECOND = HOPS_PER_SECOND / _STEP_HOPS
_MISWIRED_CODES = [CONDITIONS.index(name) for name in MISWIRED]
_UNCHECKED_SECONDS = 3.0  # this much talk may pass before faulty wiring is detected

# The remaining constants were checked on validation meetings, which have no walkers and no single words.
# The segments.
_LONGEST_GAP_SECONDS = 0.2
_SAME_SEGMENT_DEGREES = 8.0
_MAIN_TRACK_DEGREES = 15.0  # a track this near to the main talker is theirs
_LEAST_PRESENCE = 0.6  # of a talker beside the main one
_RECENT_SECONDS = 0.2  # the memory of a segment's latest place, which is short enough to follow a walk
_WALK_DEGREES = 7.0  # a talker walks once their latest place is this far from their segment's
_STILL_HEAD_DEGREES = 7.5  # after a larger turn, the tracker's errors at the sides would look like a walk

# The talkers.
_SAME_TALKER_DEGREES = 12.0
_NEAR_TALKER_DEGREES = 20.0  # a segment that is too short for a new talker joins a known one within this
_WALKER_DEGREES = 30.0  # a talker who has walked may go this far in a pause
_TALKER_MEMORY_SECONDS = 10.0
_SHORTEST_SECONDS = 0.25  # of a segment that counts
_NEW_TALKER_SECONDS = 0.7  # for which a new talker must be the main one
_LONE_WORD_CONFIDENCE = 0.6  # from which a shorter segment may be a new talker's, if it has no other talk around it
_NUMBERING_SECONDS = 5.0  # a segment that is this long gets its talker without waiting for its end

# The turns.
_LONGEST_PAUSE_SECONDS = 1.0
_START_LAG_SECONDS = 0.08  # by which the tracker's activity follows the talk
_END_LAG_SECONDS = 0.16

# A turn of the head makes the azimuth slide, while a change of talker makes it jump.
_JUMP_DEGREES = 10.0  # in one step
_SLIDE_STEPS = 10
_SLIDE_DEGREES = 15.0  # in those steps, which is faster than people walk
_SLIDING_SHARE = 0.03  # of the talk, from which the head seems to turn


class Turn(NamedTuple):
    """A stretch of talk by one talker. Turns of different talkers may overlap."""

    talker: int
    """The talker's number. They count from 1, in the order in which they first talk."""
    start: float
    """Seconds of input."""
    end: float
    bearing: float
    """The direction in the room, in degrees. Without yaw it is the azimuth."""
    confidence: float
    """The mean of the hops' confidence in that direction."""


class _Step(NamedTuple):
    """The fields of a hop's result that the turns are found from."""

    time: float
    condition: int
    active: bool
    confidence: float
    yaw: float
    facing: float
    bearing: float
    heard_azimuth: float
    talkers: list[float]
    heard_talkers: list[float]
    presence: list[float]


class _Segment:
    """Talk from one place, which grows into a turn. Its `talker` is 0 until it has been numbered."""

    def __init__(self, step: _Step) -> None:
        self.talker = 0
        self.start = self.end = step.time
        self.whole = Place()
        self.recent = Place(_RECENT_SECONDS * _STEPS_PER_SECOND)
        self.main_steps = 0
        self.summed_confidence = 0.0
        self.walks = False
        self.is_lone_word = False
        self.is_stray = False  # it is too short for a new talker, and so far fits no known one
        self._first_yaw = step.yaw
        self._has_head_turned = False

    @property
    def may_be_new(self) -> bool:
        """Whether it may be a new talker's first. A short one amid other talk is mostly the tracker's mistake."""
        return self.is_lone_word or self.main_steps >= _NEW_TALKER_SECONDS * _STEPS_PER_SECOND

    def distance(self, errors: Floats) -> float:
        """Return the degrees from where its talker is expected."""
        return (self.whole if self._has_head_turned and not self.walks else self.recent).distance(errors)

    def add(self, step: _Step, errors: Floats, confidence: float, is_main: bool) -> None:
        """Add one step of its talker's voice."""
        self.end = step.time
        self.main_steps += is_main
        self.summed_confidence += confidence
        self.whole.add(errors)
        self.recent.add(errors)
        self._has_head_turned |= abs(math.remainder(step.yaw - self._first_yaw, 360)) > _STILL_HEAD_DEGREES
        if not (self.walks or self._has_head_turned):
            self.walks = self.whole.distance(self.recent.errors) > _WALK_DEGREES

    def absorb(self, later: _Segment) -> None:
        """Take in a segment of the same turn that started later."""
        if later.end > self.end:
            self.end = later.end
            self.recent = later.recent
            self.walks = later.walks
        self.whole.add(later.whole.errors, later.whole.count)
        self.summed_confidence += later.summed_confidence

    def as_turn(self, is_cut_short: bool) -> Turn:
        """Finish it. If it `is_cut_short` by the end of the input, its end has no lag."""
        start = round(max(self.start - _START_LAG_SECONDS, 0), 2)
        end = round(self.end - (0 if is_cut_short else _END_LAG_SECONDS), 2)
        return Turn(self.talker, start, end, self.whole.bearing, self.summed_confidence / self.whole.count)


class _SlideCounter:
    """Counts the steps of talk in which the azimuth slides as it does when the head turns."""

    def __init__(self) -> None:
        self.steps = self.sliding_steps = 0
        self._changes: deque[float] = deque(maxlen=_SLIDE_STEPS)
        self._azimuth = math.nan

    def add(self, step: _Step) -> None:
        """Take the next step."""
        azimuth = step.heard_azimuth if step.active else math.nan
        change = azimuth - self._azimuth
        self._azimuth = azimuth
        self._changes.append(change if abs(change) < _JUMP_DEGREES else 0.0)
        self.steps += step.active
        self.sliding_steps += abs(sum(self._changes)) > _SLIDE_DEGREES


class TurnFinder:
    """Finds the turns in a stream of results. It keeps only the talkers' places, and the turns that are not final."""

    def __init__(self) -> None:
        self._places: list[Place] = []  # of the talkers, in the order of their numbers
        self._walkers: set[int] = set()
        self._segments: list[_Segment] = []  # in the order of their starts
        self._slides = _SlideCounter()
        self._has_yaw = False
        self._time = 0.0

    def add(self, results: Records) -> list[Turn]:
        """Take the next hops, and return the turns that have become final, in the order of their starts."""
        is_step = np.rint(results["time"] * HOPS_PER_SECOND) % _STEP_HOPS == 0
        finished: list[Turn] = []
        for step in map(_Step, *(results[name][is_step].tolist() for name in _Step._fields), strict=True):
            self._time = step.time
            self._has_yaw |= step.yaw != 0
            self._slides.add(step)
            if step.condition in _MISWIRED_CODES:
                self._segments = [each for each in self._segments if each.start < step.time - _UNCHECKED_SECONDS]
            if step.active:
                self._hear_voices(step)
            finished += self._settle(step.time)
        return finished

    def finish(self) -> list[Turn]:
        """Return the remaining turns, at the end of the input."""
        return list(self._settle(math.inf))

    def bearing_of(self, talker: int) -> float:
        """Return the bearing from which a talker has lately talked."""
        return self._places[talker - 1].bearing

    @property
    def seems_to_turn(self) -> bool:
        """Whether the head seems to turn while no yaw says so, and that may have given one person several numbers."""
        slides = self._slides.sliding_steps > max(_SLIDING_SHARE * self._slides.steps, _SLIDE_STEPS)
        return slides and len(self._places) > 1 and not self._has_yaw

    def warn(self, name: str) -> None:
        """Log a warning about the recording called `name` if its head `seems_to_turn`."""
        if self.seems_to_turn:
            logging.getLogger("rtloc").warning(
                "in %s, the head seems to turn, so the talkers' numbers may not be people. Give its yaw", name
            )

    def _hear_voices(self, step: _Step) -> None:
        yaw, facing = step.yaw, step.yaw + step.facing
        self._hear(step, errors_of(step.heard_azimuth + yaw, step.bearing, facing), step.confidence, is_main=True)
        for heard, track, presence in zip(step.heard_talkers, step.talkers, step.presence, strict=True):
            is_apart = abs((heard - step.heard_azimuth + 180) % 360 - 180) > _MAIN_TRACK_DEGREES
            if presence > _LEAST_PRESENCE and is_apart:
                self._hear(step, errors_of(heard + yaw, track + yaw, facing), presence, is_main=False)

    def _hear(self, step: _Step, errors: Floats, confidence: float, is_main: bool) -> None:
        """Add one voice to the segment that it continues, or start a segment."""
        going_on = (each for each in self._segments if step.time - each.end <= _LONGEST_GAP_SECONDS)
        distances = {each: each.distance(errors) for each in going_on}
        segment = min(distances, key=distances.__getitem__, default=None)
        if segment is None or distances[segment] > _SAME_SEGMENT_DEGREES:
            self._segments.append(segment := _Segment(step))
        elif segment.end == step.time:  # the main talker has already continued it
            return
        segment.add(step, errors, confidence, is_main)
        if segment.talker:
            self._update_place(segment, errors, 1)

    def _update_place(self, segment: _Segment, errors: Floats, count: int) -> None:
        place = self._places[segment.talker - 1]
        if segment.walks:
            place.move_to(segment.recent)
            self._walkers.add(segment.talker)
        else:
            place.add(errors, count)

    def _settle(self, time: float) -> Iterator[Turn]:
        """Number the segments that are ready, in their order, and yield the turns that can no longer change."""
        for segment in self._undecided():
            is_long = segment.whole.count >= _NUMBERING_SECONDS * _STEPS_PER_SECOND
            is_leaving = segment.walks and segment.may_be_new
            if not (is_long or is_leaving or time - segment.end > _LONGEST_GAP_SECONDS):
                break
            segment.is_stray = not self._number(segment)
        # A stray segment may be the start of a new talker's turn, so it gets a second try once its sequels are known.
        for segment in [each for each in self._segments if each.is_stray]:
            if not self._may_go_on(segment, time):
                segment.is_stray = False
                is_clear = segment.summed_confidence > _LONE_WORD_CONFIDENCE * segment.whole.count
                segment.is_lone_word = is_clear and not any(each.talker for each in self._neighbours(segment))
                if not self._number(segment):
                    self._segments.remove(segment)
        while self._segments and self._is_final(self._segments[0], time):
            segment = self._segments.pop(0)
            yield segment.as_turn(is_cut_short=segment.end == self._time)

    def _undecided(self) -> list[_Segment]:
        return [each for each in self._segments if not (each.talker or each.is_stray)]

    def _neighbours(self, segment: _Segment) -> list[_Segment]:
        """List a segment, and those that are at most a pause away from it."""
        gaps = {each: max(segment.start - each.end, each.start - segment.end) for each in self._segments}
        return [each for each, gap in gaps.items() if gap <= _LONGEST_PAUSE_SECONDS]

    def _may_go_on(self, segment: _Segment, time: float) -> bool:
        latest_sequel = segment.end + _LONGEST_PAUSE_SECONDS
        return time <= latest_sequel or any(each.start <= latest_sequel for each in self._undecided())

    def _is_final(self, first: _Segment, time: float) -> bool:
        is_open = any(not each.talker and each.start <= first.end + _LONGEST_PAUSE_SECONDS for each in self._segments)
        return time > max(first.end + _LONGEST_PAUSE_SECONDS, first.start + _UNCHECKED_SECONDS) and not is_open

    def _talker_of(self, segment: _Segment) -> int:
        """Find a segment's talker, or make a new one. Return 0 if the segment is too short to count."""
        if segment.whole.count < _SHORTEST_SECONDS * _STEPS_PER_SECOND:
            return 0
        distances = {talker: place.distance(segment.whole.errors) for talker, place in enumerate(self._places, 1)}
        gate = _SAME_TALKER_DEGREES if segment.may_be_new and not segment.walks else _NEAR_TALKER_DEGREES
        for talker in sorted(distances, key=distances.__getitem__):
            is_near = distances[talker] < (_WALKER_DEGREES if talker in self._walkers else gate)
            if is_near or len(self._places) == MAX_NUMBERED_TALKERS:
                return talker
        if not segment.may_be_new:
            return 0
        self._places.append(Place(_TALKER_MEMORY_SECONDS * _STEPS_PER_SECOND))
        return len(self._places)

    def _number(self, segment: _Segment) -> bool:
        """Give a segment its talker, and join it with any of theirs that is a pause away. Return whether it has one."""
        segment.talker = self._talker_of(segment)
        if not segment.talker:
            return False
        self._update_place(segment, segment.whole.errors, segment.whole.count)
        first, *others = (each for each in self._neighbours(segment) if each.talker == segment.talker)
        for other in others:
            first.absorb(other)
            self._segments.remove(other)
        return True
