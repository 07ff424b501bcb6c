"""How deeply the aid enhances, and how much gain it adds, in each hop.

The enhancement fades in when someone talks, holds through a pause, and then fades out. So music, singing and noise
alone keep their natural sound. A warning fades it out at once, so that the warning passes with its true direction.
"""

from typing import Any

import numpy as np

from rtloc.aid import fitting
from rtloc.aid.classifier import MUSIC_ALONE, TALK, WARNING
from rtloc.aid.fitting import AUDIOGRAM_HZ, toward
from rtloc.dsp.checks.conditions import gives_direction
from rtloc.grid import Floats, Records
from rtloc.jit.compile import kernel, record, subkernel

# The log odds from which the classifier is believed. They were chosen on validation scenes.
# The first two are of talk minus music alone, because music is the sound that a false start would harm.
_TALK_STARTS = 7.0
_TALK_GOES_ON = 5.0
_ACTIVE_BONUS = 3.0  # added to that difference while the tracker hears a voice, which it does better in noise
_TALK_UNHEARD = 2.0  # while the tracker hears no voice, the log odds of talk must also exceed this
_WARNING_SOUNDS = 2.0
_TALK_HOLD_HOPS = 150
_WARNING_HOLD_HOPS = 200  # longer than the pause in a smoke alarm's pattern
_WARNING_HOLD_PER_HOP = 6  # each hop of a warning earns this much of that hold, so a brief mistake costs little
_ATTACK_PER_HOP = 0.25
_RELEASE_PER_HOP = 0.01
_WARNING_RELEASE_PER_HOP = 0.15
_STRENGTH_PER_HOP = 0.1  # the strength moves no faster, so that a change makes no click

STATE = record(
    decibels=np.dtype((np.float64, (2, len(AUDIOGRAM_HZ)))),
    strength=np.float64,
    engaged=np.float64,
    talk_hops=np.int64,  # for how long the last talk, and the last warning, still hold
    warning_hops=np.int64,
)


@subkernel
def _engage(s: Any, logits: Floats, is_active: bool, is_usable: bool) -> None:
    against_music = logits[TALK] - logits[MUSIC_ALONE] + _ACTIVE_BONUS * is_active
    has_voice = is_active or logits[TALK] > _TALK_UNHEARD
    is_talk = has_voice and against_music > (_TALK_GOES_ON if s.talk_hops else _TALK_STARTS)
    s.talk_hops = _TALK_HOLD_HOPS if is_talk else max(s.talk_hops - 1, 0)
    earned_hops = _WARNING_HOLD_PER_HOP if logits[WARNING] > _WARNING_SOUNDS else -1
    s.warning_hops = min(max(s.warning_hops + earned_hops, 0), _WARNING_HOLD_HOPS)
    if not is_usable:
        s.talk_hops = 0
    if s.warning_hops:
        s.engaged = toward(s.engaged, 0.0, _WARNING_RELEASE_PER_HOP)
    elif s.talk_hops:
        s.engaged = toward(s.engaged, 1.0, _ATTACK_PER_HOP)
    else:
        s.engaged = toward(s.engaged, 0.0, _RELEASE_PER_HOP)


@kernel
def update(
    state: Records, controls: Records, result: Records, logits: Floats, power: Floats, jump: bool, slot: Records
) -> bool:
    """Write the depth and the prescribed gains to a `slot` that holds the hop's beams. Return whether all is finite.

    `logits` are the classifier's, and `power` (2, bins) is the input's. With `jump`, no sound has come yet, and the
    controls take effect at once.
    """
    s, steering = state[0], slot[0]
    s.strength = toward(s.strength, controls[0].strength, 1.0 if jump else _STRENGTH_PER_HOP)
    _engage(s, logits, result[0].active, gives_direction(result[0].condition) and not jump)
    steering.depth = s.strength * s.engaged
    fitting.update_gains(s.decibels, controls[0].fitting, controls[0].audiogram, power, jump)
    for ear in range(2):
        for band in range(len(AUDIOGRAM_HZ)):
            steering.decibels[ear, band] = s.decibels[ear, band]
    beams = steering.beams
    return np.isfinite(beams.projection.sum() + beams.outputs.sum() + beams.context.sum() + s.decibels.sum())
