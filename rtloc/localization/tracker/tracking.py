"""From the tracker's outputs to estimates: the main talker, a track for each talker, and activity."""

from typing import Any

import numpy as np

from rtloc.dsp.checks.conditions import gives_direction
from rtloc.grid import DIRECTIONS, MAX_TALKERS, PLAIN, RISE, Floats, Records
from rtloc.jit.compile import kernel, part, record
from rtloc.jit.simd import load, reduce_sum
from rtloc.localization.result import DECISION, calibrated, index_of, mass, pass_on, peak, refine, sigmoid, softmax

_LATELY = 0.02  # the rate of the running means that judge who has been heard most clearly
_ESTABLISHED = 0.3  # running mean of presence from which a talker is no newcomer
_EAGERNESS = 8.0
_CLEARLY = 0.97  # activity from which the main talker may move to where nobody is known yet
_MARGIN = 4.0  # by this factor an established talker must be clearer to take over from one who still talks
_GATE = 3  # grid steps within which two directions are one talker's
_SIDE_GATE, _SIDE = 4, 9  # the same beyond 45 degrees, where two ears tell angles apart less well
_SURE, _STILL_THERE = 0.6, 0.5  # presence that starts a track, and that keeps one going
_LASTING = 30  # hops that a new direction must last to become a track, unless it is the only one
_PAUSE = 550  # hops for which a column is kept
_PROVEN = 100  # hops of talk from which a track shows through a pause. Before that it may be a wrong first guess
_HANGOVER = 20  # hops for which it shows otherwise
_STAYING = 0.4  # of the activity that makes a talker active keeps them so
_SILENCE = 30  # hops of digital silence after which nobody is talking, whatever the network says
# At a turn's start, the network is sure that someone talks a few hops before it gives up its guess of who that is.
# So activity starts only once the speech bands themselves favour the direction, or after a longest wait.
_SUPPORT_RETENTION_PER_HOP = 0.85
_SUPPORT_MARGIN = 1.0  # over the support of any other talker's direction
_ONSET_PRESENCE = 0.6
_LONGEST_WAIT_HOPS = 50

STATE = record(
    presence=(DIRECTIONS,),
    nearby=(DIRECTIONS,),  # the probability of a talker within the gate; to the side, presence itself is spread thin
    favoured=(DIRECTIONS,),
    mean_presence=(DIRECTIONS,),
    mean_posterior=(DIRECTIONS,),
    lasted=(DIRECTIONS,),  # hops for which each direction has held a talker
    support=(DIRECTIONS,),  # the latest log posteriors of the bands that hold speech, summed
    tracks=np.dtype((np.float64, (MAX_TALKERS,))),
    heard_for=np.dtype((np.int64, (MAX_TALKERS,))),
    silent_for=np.dtype((np.int64, (MAX_TALKERS,))),
    **DECISION,
    silence=np.int64,
    speech_hops=np.int64,  # for how long the network has heard speech
    active=np.bool_,
)
FRESH = {"azimuth": np.nan, "tracks": np.nan, "silent_for": _PAUSE + 1, "silence": _SILENCE}


@part
def _together(first: int, second: int) -> bool:
    middle = DIRECTIONS // 2
    aside = min(abs(first - middle), abs(second - middle)) > _SIDE
    return abs(first - second) <= (_SIDE_GATE if aside else _GATE)


@part
def _main_azimuth(s: Any, posterior: Floats, activity: float) -> float:
    """The posterior's peak, unless that would flicker between two who both talk."""
    for d in range(DIRECTIONS):  # a direction whose presence is rising counts for more, so a newcomer is found sooner
        s.favoured[d] = posterior[d] * (1 + _EAGERNESS * max(s.nearby[d] - s.mean_presence[d], 0.0))
    best = peak(s.favoured, 0, DIRECTIONS)
    best = peak(posterior, best - 1, best + 1)
    if activity < _CLEARLY and s.nearby[best] < _STILL_THERE and s.azimuth == s.azimuth:
        return s.azimuth  # between words, the network starts to guess who will speak next
    if s.azimuth == s.azimuth and s.mean_presence[best] > _ESTABLISHED:
        held = peak(s.presence, index_of(s.azimuth) - 1, index_of(s.azimuth) + 1)
        clearer = mass(s.mean_posterior, best) > _MARGIN * mass(s.mean_posterior, held)
        if not _together(held, best) and s.nearby[held] > 0.5 and not clearer:
            return refine(s.presence, held)
    return refine(posterior, best)


@part
def _add_support(s: Any, evidence: Floats, mask: Floats) -> None:
    weights = load(mask, 0) * load(mask, 0)
    for d in range(DIRECTIONS):
        latest = reduce_sum(weights * (load(evidence, (d, PLAIN)) + load(evidence, (d, RISE))))
        s.support[d] = _SUPPORT_RETENTION_PER_HOP * s.support[d] + latest + 1e-20


@part
def _is_confirmed(s: Any, direction: int) -> bool:
    """Whether a turn may start from this direction."""
    here = elsewhere = -np.inf
    for d in range(DIRECTIONS):
        if _together(d, direction):
            here = max(here, s.support[d])
        else:
            elsewhere = max(elsewhere, s.support[d])
    clear = here > elsewhere + _SUPPORT_MARGIN and s.nearby[direction] > _ONSET_PRESENCE
    return clear or s.speech_hops >= _LONGEST_WAIT_HOPS


@part
def _place(s: Any, azimuth: float, ready: bool) -> None:
    """Move the nearest track to a talker heard at `azimuth`. If none is near and the talker is `ready`, start one."""
    column, distance = -1, 180.0
    for k in range(MAX_TALKERS):
        held = s.silent_for[k] <= _PAUSE and _together(index_of(s.tracks[k]), index_of(azimuth))
        if held and abs(s.tracks[k] - azimuth) < distance:
            column, distance = k, abs(s.tracks[k] - azimuth)
    if column < 0 and ready:
        column = 0
        for k in range(MAX_TALKERS):  # the first free column, or else the one silent for longest
            column = k if s.silent_for[k] > s.silent_for[column] else column
        if s.silent_for[column] == 0:
            return
        s.heard_for[column] = 0
    if column >= 0 and s.silent_for[column] > 0:
        s.tracks[column], s.silent_for[column] = azimuth, 0
        s.heard_for[column] += 1


@part
def _follow(s: Any, main: int, talkers: Floats) -> None:
    """Update the tracks from the main direction (-1 if nobody talks) and the other peaks of presence."""
    alone = True
    for k in range(MAX_TALKERS):
        s.silent_for[k] = min(s.silent_for[k] + 1, _PAUSE + 1)
        alone = alone and s.silent_for[k] > _PAUSE
    for d in range(DIRECTIONS):
        s.lasted[d] = s.lasted[d] + 1 if main >= 0 and s.nearby[d] > _SURE else 0
    if main >= 0:
        _place(s, s.azimuth, s.lasted[main] >= (1 if alone else _LASTING))
        for d in range(DIRECTIONS):
            if not _together(d, main) and s.nearby[d] > _STILL_THERE and peak(s.presence, d - _GATE, d + _GATE) == d:
                _place(s, refine(s.presence, d), s.lasted[d] >= _LASTING)
    for k in range(MAX_TALKERS):
        for other in range(MAX_TALKERS):  # a talker who walks up to a silent track takes its place
            close = s.silent_for[k] == 0 and 0 < s.silent_for[other] <= _PAUSE
            if close and _together(index_of(s.tracks[k]), index_of(s.tracks[other])):
                s.silent_for[other] = _PAUSE + 1
    for k in range(MAX_TALKERS):
        talkers[k] = s.tracks[k] if s.silent_for[k] <= (_PAUSE if s.heard_for[k] >= _PROVEN else _HANGOVER) else np.nan


@kernel
def decide(state: Records, frames: Records, inputs: Records, outputs: Records, results: Records) -> None:
    """Write each hop's `results` from the network's `inputs` and `outputs`."""
    s = state[0]
    for t in range(len(frames)):
        frame, given, out = frames[t], outputs[t], results[t]
        for d in range(DIRECTIONS):
            out.posterior[d] = given.logits[d, 0]
            s.presence[d] = sigmoid(given.logits[d, 1])
        softmax(out.posterior)
        activity = sigmoid(given.activity)
        s.silence = 0 if frame.heard else min(s.silence + 1, _SILENCE)
        usable = gives_direction(frame.condition)
        speech = usable and s.silence < _SILENCE and activity > s.activity_floor * (_STAYING if s.speech_hops else 1)
        s.speech_hops = s.speech_hops + 1 if speech else 0
        _add_support(s, inputs[t].evidence, given.mask)

        for d in range(DIRECTIONS):
            first, last, whole = max(d - _GATE, 0), min(d + _GATE + 1, DIRECTIONS), 0.0
            for near in range(first, last):
                whole += s.presence[near]
            s.nearby[d] = max(s.presence[d], whole / 3)  # a talker is within 5 degrees of three directions
            s.mean_presence[d] += (s.nearby[d] - s.mean_presence[d]) * _LATELY
            s.mean_posterior[d] += (out.posterior[d] - s.mean_posterior[d]) * _LATELY
        azimuth = _main_azimuth(s, out.posterior, activity) if speech else s.azimuth
        s.active = speech and (s.active or _is_confirmed(s, index_of(azimuth)))
        if s.active:
            s.azimuth = azimuth
        _follow(s, index_of(s.azimuth) if s.active else -1, out.talkers)

        out.confidence = 0.0
        if usable and s.azimuth == s.azimuth:
            held = index_of(s.azimuth)
            out.confidence = calibrated(
                s, max(mass(out.posterior, held) * (activity if s.active else 1), s.presence[held])
            )
        out.azimuth, out.active = s.azimuth, s.active
        pass_on(frame, out)
        weight = (
            activity * mass(out.posterior, peak(out.posterior, 0, DIRECTIONS)) ** 4 if usable and frame.heard else 0
        )
        for d in range(DIRECTIONS):
            out.votes[d] = weight * out.posterior[d]
