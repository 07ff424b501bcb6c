"""From the tracker's outputs to estimates: the main talker, a track for each talker, and activity."""

from typing import Any

import numpy as np

from rtloc.dsp.checks.conditions import gives_direction
from rtloc.grid import CIRCLE_DIRECTIONS, DIRECTIONS, MAX_TALKERS, Floats, Records
from rtloc.jit.compile import kernel, record, subkernel
from rtloc.jit.layers import logistic
from rtloc.jit.simd import load, reduce_sum
from rtloc.localization.directions import index_of, mass, peak, refine, softmax, value_at, wrapped
from rtloc.localization.result import DECISION, calibrated, complete
from rtloc.localization.tracker.features import LOG_POSTERIOR, ONSET_LOG_POSTERIOR
from rtloc.localization.tracker.network import MAIN_TALKER, PRESENCE, RECENT_PRESENCE

# The choice of the main talker.
_MEAN_ALPHA = 0.02  # per hop, for the running means of presence and of the posterior
_ESTABLISHED_PRESENCE = 0.3  # from this running mean on, a talker is no newcomer
_NEWCOMER_BOOST = 8.0  # how much more a direction counts while its presence is above its running mean
_CLEAR_ACTIVITY = 0.97  # under this, the main talker cannot move to a direction where nobody is present
_TAKEOVER_RATIO = 4.0  # an established talker must be this much clearer to take over from one who still talks
_FAINT_PRESENCE = 0.15  # from this running mean on, a first talker gets an azimuth even if they are not active
_PAUSE_MOVE_MARGIN = 0.2  # of recent presence, by which another direction must lead to take over in a pause

# The main talker's motion, which lowers the confidence. It is the mean distance of the azimuth from its running mean.
_AZIMUTH_ALPHA = 0.05
_MOTION_ALPHA = 0.01
_LEAST_MOTION = 0.3  # degrees. It is added, so that the logarithm is bounded
_MOST_MOTION = 6.0
_JUMP_DEGREES = 25.0  # a larger distance is a change of talker

# Association: two directions within the gate belong to one talker.
_GATE_STEPS = 3  # of the grid
_SIDE_GATE_STEPS = 4  # the gate is wider at the sides, where two ears resolve angles less well
_SIDE_STEPS = 9  # the sides begin beyond 45 degrees

# The birth and death of tracks.
_BIRTH_PRESENCE = 0.6
_BIRTH_HOPS = 30  # for which that presence must last, unless there is no other track
SETTLING_HOPS = 40  # a birth waits this much longer after a turn of the head, while stale memories fade
_SURVIVAL_PRESENCE = 0.5
LONGEST_PAUSE_HOPS = 550  # for which a silent track keeps its column
_CONFIRMATION_HOPS = 100  # of talk. A confirmed track is shown through a pause; another may be a wrong first guess
_HANGOVER_HOPS = 20  # for which an unconfirmed track is shown in a pause
# A silent track is no longer confirmed once the network's recent presence there falls under a threshold. That starts at
# this value and falls to 0 over the longest pause, since the network slowly forgets even a talker who has stayed.
_LEAST_RECENT_PRESENCE = 0.6

# Voice activity detection.
_ACTIVITY_HYSTERESIS = 0.4  # once speech has started, the activity floor is scaled by this
_SILENCE_HOPS = 30  # of digital silence, after which nobody is talking, whatever the network says
# At a turn's start, the network is sure that someone talks a few hops before it gives up its guess of who that is.
# So activity starts only once the speech bands themselves favour the direction, or after a longest wait.
_SUPPORT_RETENTION_PER_HOP = 0.85
_SUPPORT_MARGIN = 1.0  # over the support of any other talker's direction
_ONSET_PRESENCE = 0.6
_LONGEST_WAIT_HOPS = 50


def state_layout(directions: int) -> np.dtype[Any]:
    """Lay out one stream's tracks, on the half circle or the whole circle. `FRESH` gives their first values."""
    return record(
        presence=(directions,),
        nearby=(directions,),  # the probability of a talker within the gate. At the sides, presence is spread thin
        favoured=(directions,),
        mean_presence=(directions,),
        mean_posterior=(directions,),
        occupied_hops=(directions,),  # hops for which each direction has held a talker
        support=(directions,),  # the latest log posteriors of the bands that hold speech, summed
        tracks=np.dtype((np.float64, (MAX_TALKERS,))),
        active_hops=np.dtype((np.int64, (MAX_TALKERS,))),
        silent_hops=np.dtype((np.int64, (MAX_TALKERS,))),
        moved_by_yaw=np.dtype((np.int64, (MAX_TALKERS,))),  # 1 if the head has turned since the talker's last word
        **DECISION,
        mean_azimuth=np.float64,
        motion=np.float64,
        silence=np.int64,
        speech_hops=np.int64,  # for how long the network has detected speech
        active=np.bool_,
    )


FRESH = {
    "azimuth": np.nan,
    "mean_azimuth": np.nan,
    "motion": 1.0,
    "tracks": np.nan,
    "silent_hops": LONGEST_PAUSE_HOPS + 1,
    "silence": _SILENCE_HOPS,
}


@subkernel
def _within_gate(s: Any, first: int, second: int) -> bool:
    steps = abs(first - second)
    if len(s.presence) == CIRCLE_DIRECTIONS:
        return min(steps, CIRCLE_DIRECTIONS - steps) <= _GATE_STEPS
    middle = DIRECTIONS // 2
    aside = min(abs(first - middle), abs(second - middle)) > _SIDE_STEPS
    return steps <= (_SIDE_GATE_STEPS if aside else _GATE_STEPS)


@subkernel
def _index(s: Any, azimuth: float) -> int:
    return index_of(azimuth, len(s.presence))


@subkernel
def _main_azimuth(s: Any, posterior: Floats, activity: float) -> float:
    """Return the posterior's peak, unless the main talker would then flicker between two who both talk."""
    # A direction whose presence is rising counts for more, so that a newcomer is found sooner.
    for d in range(len(s.presence)):
        s.favoured[d] = posterior[d] * (1 + _NEWCOMER_BOOST * max(s.nearby[d] - s.mean_presence[d], 0.0))
    best = peak(s.favoured, 0, len(s.presence) - 1)
    best = peak(posterior, best - 1, best + 1)
    if activity < _CLEAR_ACTIVITY and s.nearby[best] < _SURVIVAL_PRESENCE and not np.isnan(s.azimuth):
        return s.azimuth  # between words, the network starts to guess who will speak next
    if not np.isnan(s.azimuth) and s.mean_presence[best] > _ESTABLISHED_PRESENCE:
        held = peak(s.presence, _index(s, s.azimuth) - 1, _index(s, s.azimuth) + 1)
        clearer = mass(s.mean_posterior, best) > _TAKEOVER_RATIO * mass(s.mean_posterior, held)
        if not _within_gate(s, held, best) and s.nearby[held] > 0.5 and not clearer:
            return refine(s.presence, held)
    return refine(posterior, best)


@subkernel
def _azimuth_in_pause(s: Any, posterior: Floats, logits: Floats) -> float:
    """Hold the azimuth, unless the network believes that the last talker is elsewhere.

    That happens when the head turns in a pause, or when a talker is too faint in a crowd to count as active.
    """
    best = peak(posterior, 0, len(posterior) - 1)
    if np.isnan(s.azimuth):
        moves = s.mean_presence[best] > _FAINT_PRESENCE
    else:
        lead = logistic(logits[best, RECENT_PRESENCE]) - logistic(logits[_index(s, s.azimuth), RECENT_PRESENCE])
        moves = lead > _PAUSE_MOVE_MARGIN
    return refine(posterior, best) if moves else s.azimuth


@subkernel
def _update_motion(s: Any) -> None:
    distance = wrapped(s.azimuth - s.mean_azimuth)
    if np.isnan(distance) or abs(distance) > _JUMP_DEGREES:
        s.mean_azimuth = s.azimuth
    else:
        s.mean_azimuth = wrapped(s.mean_azimuth + distance * _AZIMUTH_ALPHA)
        s.motion += (min(abs(distance), _MOST_MOTION) - s.motion) * _MOTION_ALPHA


@subkernel
def _add_support(s: Any, evidence: Floats, mask: Floats) -> None:
    weights = load(mask, 0) * load(mask, 0)
    for d in range(len(s.presence)):
        latest = reduce_sum(weights * (load(evidence, (d, LOG_POSTERIOR)) + load(evidence, (d, ONSET_LOG_POSTERIOR))))
        s.support[d] = _SUPPORT_RETENTION_PER_HOP * s.support[d] + latest + 1e-20


@subkernel
def _is_confirmed(s: Any, direction: int) -> bool:
    """Whether a turn may start from this direction."""
    here = elsewhere = -np.inf
    for d in range(len(s.presence)):
        if _within_gate(s, d, direction):
            here = max(here, s.support[d])
        else:
            elsewhere = max(elsewhere, s.support[d])
    clear = here > elsewhere + _SUPPORT_MARGIN and s.nearby[direction] > _ONSET_PRESENCE
    return clear or s.speech_hops >= _LONGEST_WAIT_HOPS


@subkernel
def _associate(s: Any, azimuth: float, may_start: bool) -> None:
    """Move the nearest track within the gate to `azimuth`. If there is none, start a track if one `may_start`."""
    column = -1
    distance = 180.0
    for k in range(MAX_TALKERS):
        held = s.silent_hops[k] <= LONGEST_PAUSE_HOPS and _within_gate(s, _index(s, s.tracks[k]), _index(s, azimuth))
        if held and abs(wrapped(s.tracks[k] - azimuth)) < distance:
            column = k
            distance = abs(wrapped(s.tracks[k] - azimuth))
    if column < 0 and may_start:
        column = 0
        for k in range(MAX_TALKERS):  # the first free column, or else the one silent for longest
            column = k if s.silent_hops[k] > s.silent_hops[column] else column
        if s.silent_hops[column] == 0:
            return
        s.active_hops[column] = 0
    if column >= 0 and s.silent_hops[column] > 0:
        s.tracks[column] = azimuth
        s.silent_hops[column] = 0
        s.active_hops[column] += 1
        s.moved_by_yaw[column] = 0


@subkernel
def _has_left(s: Any, k: int, logits: Floats) -> bool:
    """Whether the talker of silent track `k` has gone.

    Turning the network's memory by the yaw blurs it. So after a turn of the head, the talker is assumed to have stayed.
    """
    if s.moved_by_yaw[k] or not _HANGOVER_HOPS < s.silent_hops[k] <= LONGEST_PAUSE_HOPS:
        return False
    threshold = _LEAST_RECENT_PRESENCE * (1 - s.silent_hops[k] / LONGEST_PAUSE_HOPS)
    return logistic(logits[_index(s, s.tracks[k]), RECENT_PRESENCE]) < threshold


@subkernel
def _update_tracks(s: Any, main: int, logits: Floats, talkers: Floats) -> None:
    """Update the tracks from the main direction (-1 if nobody talks) and the other peaks of presence."""
    alone = True
    for k in range(MAX_TALKERS):
        s.silent_hops[k] = min(s.silent_hops[k] + 1, LONGEST_PAUSE_HOPS + 1)
        alone = alone and s.silent_hops[k] > LONGEST_PAUSE_HOPS
    for d in range(len(s.presence)):
        s.occupied_hops[d] = s.occupied_hops[d] + 1 if main >= 0 and s.nearby[d] > _BIRTH_PRESENCE else 0
    if main >= 0:
        _associate(s, s.azimuth, s.occupied_hops[main] >= (1 if alone else _BIRTH_HOPS))
        for d in range(len(s.presence)):
            if (
                not _within_gate(s, d, main)
                and s.nearby[d] > _SURVIVAL_PRESENCE
                and peak(s.presence, d - _GATE_STEPS, d + _GATE_STEPS) == d
            ):
                _associate(s, refine(s.presence, d), s.occupied_hops[d] >= _BIRTH_HOPS)
    for k in range(MAX_TALKERS):
        for other in range(MAX_TALKERS):  # a talker who walks up to a silent track takes its place
            close = s.silent_hops[k] == 0 and 0 < s.silent_hops[other] <= LONGEST_PAUSE_HOPS
            if close and _within_gate(s, _index(s, s.tracks[k]), _index(s, s.tracks[other])):
                s.silent_hops[other] = LONGEST_PAUSE_HOPS + 1
    for k in range(MAX_TALKERS):
        if _has_left(s, k, logits):
            s.active_hops[k] = 0
        shown_hops = LONGEST_PAUSE_HOPS if s.active_hops[k] >= _CONFIRMATION_HOPS else _HANGOVER_HOPS
        talkers[k] = s.tracks[k] if s.silent_hops[k] <= shown_hops else np.nan


@kernel
def decide(state: Records, hops: Records, inputs: Records, outputs: Records, results: Records) -> None:
    """Write each hop's `results` from the network's `inputs` and `outputs`."""
    s = state[0]
    for t in range(len(hops)):
        hop, network, out = hops[t], outputs[t], results[t]
        for d in range(len(s.presence)):
            out.posterior[d] = network.logits[d, MAIN_TALKER]
            s.presence[d] = logistic(network.logits[d, PRESENCE])
        softmax(out.posterior)
        activity = logistic(network.activity)
        s.silence = 0 if hop.has_signal else min(s.silence + 1, _SILENCE_HOPS)
        usable = gives_direction(hop.condition)
        speech = (
            usable
            and s.silence < _SILENCE_HOPS
            and activity > s.activity_floor * (_ACTIVITY_HYSTERESIS if s.speech_hops else 1)
        )
        s.speech_hops = s.speech_hops + 1 if speech else 0
        _add_support(s, inputs[t].evidence, network.mask)

        for d in range(len(s.presence)):
            whole = 0.0
            for near in range(d - _GATE_STEPS, d + _GATE_STEPS + 1):
                whole += value_at(s.presence, near)
            s.nearby[d] = max(s.presence[d], whole / 3)  # a talker is within 5 degrees of three directions
            s.mean_presence[d] += (s.nearby[d] - s.mean_presence[d]) * _MEAN_ALPHA
            s.mean_posterior[d] += (out.posterior[d] - s.mean_posterior[d]) * _MEAN_ALPHA
        azimuth = _main_azimuth(s, out.posterior, activity) if speech else s.azimuth
        s.active = speech and (s.active or _is_confirmed(s, _index(s, azimuth)))
        if s.active:
            s.azimuth = azimuth
            _update_motion(s)
        elif usable and hop.has_signal:
            s.azimuth = _azimuth_in_pause(s, out.posterior, network.logits)
        _update_tracks(s, _index(s, s.azimuth) if s.active else -1, network.logits, out.talkers)

        out.confidence = 0.0
        if usable and not np.isnan(s.azimuth):
            held = _index(s, s.azimuth)
            probability = max(mass(out.posterior, held) * (activity if s.active else 1), s.presence[held])
            out.confidence = calibrated(s, probability, np.log(s.motion + _LEAST_MOTION))
        out.azimuth, out.active = s.azimuth, s.active
        complete(hop, out)
        for k in range(MAX_TALKERS):
            if s.silent_hops[k] == 0:
                out.presence[k] = s.presence[_index(s, s.tracks[k])]
        weight = activity if usable and hop.has_signal else 0.0
        for d in range(len(s.presence)):
            out.votes[d] = weight * out.posterior[d]
