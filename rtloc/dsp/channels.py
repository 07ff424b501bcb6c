"""Whether two channels can carry a direction at all."""

from rtloc.dsp.jit import part
from rtloc.dsp.lanes import WIDTH, load, spread, total
from rtloc.grid import HOP, Floats

CONDITIONS = ("ok", "identical", "silent", "mismatch")
OK, IDENTICAL, SILENT, MISMATCH = range(4)

SILENCE = 1e-13  # mean square under which a hop is digital silence: -130 dBFS
# A head shadows speech by about 20 dB at most, and real ears never agree to 37 dB, even for a talker straight ahead.
DEAD, COPY = 1e-4, 2e-4
# One hop may be a single hiss or a pure tone, so it is judged more strictly than the running sums.
_DEAD_HOP, _COPY_HOP = 1e-5, 1e-6
_FORGETTING = 0.97


@part
def judge(left: float, right: float, cross: float, dead: float, copy: float) -> int:
    """The condition of two channels, given the sums of their squares and of their product."""
    if min(left, right) < dead * max(left, right):
        return SILENT
    if cross * cross > (1 - copy) * left * right:
        return IDENTICAL
    return OK


@part
def check_hop(audio: Floats, varies: bool, running: Floats) -> tuple[bool, int]:
    """Whether a hop (2, 160) holds any sound, and the channels' condition. `running` (3,) keeps the three sums."""
    left_sum = right_sum = cross_sum = spread(0.0)
    for n in range(0, HOP, WIDTH):
        a, b = load(audio, (0, n)), load(audio, (1, n))
        left_sum, right_sum, cross_sum = left_sum + a * a, right_sum + b * b, cross_sum + a * b
    left, right, cross = total(left_sum) * 1.0, total(right_sum) * 1.0, total(cross_sum) * 1.0
    heard = left + right > 2 * HOP * SILENCE
    condition = OK
    if heard and varies:  # when the input stops dead, the high-pass rings out alike in both channels
        condition = judge(left, right, cross, _DEAD_HOP, _COPY_HOP)
        running[0] = _FORGETTING * running[0] + left + 1e-60
        running[1] = _FORGETTING * running[1] + right + 1e-60
        running[2] = _FORGETTING * running[2] + cross + 1e-60
    if condition == OK:
        condition = judge(running[0], running[1], running[2], DEAD, COPY)
    return heard, condition
