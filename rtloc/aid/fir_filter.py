"""The hearing aid's two-by-two FIR filters, with a crossfade from each hop's taps to the next hop's."""

from typing import Any

import numpy as np

from rtloc.dsp.resample import finite, hop_end
from rtloc.grid import HOPS_PER_SECOND, Floats, Records
from rtloc.jit.compile import kernel, record, subkernel
from rtloc.jit.fence import fence
from rtloc.jit.simd import WIDTH, Vector, broadcast, load, minimum, store

MARGIN_SECONDS = 0.005  # from a hop's last sample to the first sample on which its filters act
SLOTS = 64  # the filters of this many hops can be queued
RUN = 512  # samples that are filtered at a time

# What the side chain writes and the audio path reads. Hop n's taps lie in slot n modulo 64; hop 0 is before any sound.
MAILBOX = record(hops=np.dtype((np.int64, (SLOTS,))), latest=np.int64)
STATE = record(
    out=(2, RUN + WIDTH),
    ramp=(WIDTH,),
    rate=np.int64,
    frames=np.int64,
    hop=np.int64,  # the hop whose filters are fading in, or in force
    fade_start=np.int64,
    late=np.int64,  # hops whose filters were not there at their first sample
)
FRESH = {"ramp": np.arange(WIDTH), "hop": -1}


@subkernel
def first_sample(hop: int, rate: int) -> int:
    """The frame at which a hop's filters start to fade in."""
    return hop_end(hop, rate) + int(MARGIN_SECONDS * rate)


@kernel
def post(
    mailbox: Records, results: Records, applied: Records, hop: int, is_finite: bool, result: Records, controls: Records
) -> None:
    """Store a hop's `result` and `controls` in their ring buffers, and then publish the hop as the latest.

    The audio path skips the hop's taps unless `is_finite` is true.
    """
    row = hop % len(results)
    results[row], applied[row] = result[0], controls[0]
    results[row].time = hop / HOPS_PER_SECOND  # the engine does not count hops that were skipped
    mailbox[0].hops[hop % SLOTS] = hop if is_finite else -1
    fence()
    mailbox[0].latest = hop


@subkernel
def _convolve(history: Floats, start: int, taps: Floats) -> tuple[Vector, Vector]:
    """Filter 32 samples of each ear.

    Every sample is summed in the same order, so any block size gives the same bits.
    """
    left = right = broadcast(0.0)
    for k in range(len(taps)):
        left_input = load(history, (0, start - k))
        right_input = load(history, (1, start - k))
        left = left + left_input * taps[k, 0] + right_input * taps[k, 1]
        right = right + left_input * taps[k, 2] + right_input * taps[k, 3]
    return left, right


@subkernel
def _take_due_filters(s: Any, mailbox: Any, slots: Floats, filters: Floats, fade_frames: int) -> int:
    """Start to fade to the newest filters that are due, and return the frame at which the next ones are due."""
    due = max(s.frames - int(MARGIN_SECONDS * s.rate), 0) * HOPS_PER_SECOND // s.rate
    hop = min(due, mailbox.latest)
    fence()
    if due > hop and s.frames == first_sample(due, s.rate):
        s.late += 1
    if hop > s.hop and mailbox.hops[hop % SLOTS] == hop:
        share = np.float32(min((s.frames - s.fade_start) / fade_frames, 1.0))
        for k in range(filters.shape[1]):
            for entry in range(4):
                new = slots[hop % SLOTS, k, entry]
                current = filters[0, k, entry] + share * (filters[1, k, entry] - filters[0, k, entry])
                filters[0, k, entry] = new if s.hop < 0 else current
                filters[1, k, entry] = new
        s.hop = hop
        s.fade_start = s.frames
    return first_sample(due + 1, s.rate)


@kernel
def filter_block(
    state: Records, mailbox: Records, slots: Floats, filters: Floats, history: Floats, block: Floats, out: Floats
) -> None:
    """Filter `block` (frames, 2) into `out`, taking each hop's taps from `slots` (64, taps, 4) when they are due.

    `filters` (2, taps, 4) holds the old and the new taps of the crossfade. `history` is (2, taps + 512 + 32).
    """
    s = state[0]
    length = filters.shape[1]
    fade_frames = s.rate // HOPS_PER_SECOND
    done = 0
    while done < len(block):
        count = min(_take_due_filters(s, mailbox[0], slots, filters, fade_frames) - s.frames, len(block) - done, RUN)
        for n in range(count):
            for ear in range(2):
                sample = finite(block[done + n, ear])
                history[ear, length + n] = sample if abs(sample) > 1e-15 else 0.0
        for n in range(0, count, WIDTH):
            old, new = _convolve(history, length + n, filters[0]), _convolve(history, length + n, filters[1])
            share = minimum((load(s.ramp, 0) + min(s.frames + n - s.fade_start, fade_frames)) * (1 / fade_frames), 1.0)
            for ear in range(2):
                store(s.out, (ear, n), old[ear] + share * (new[ear] - old[ear]))
        for ear in range(2):
            for n in range(count):
                out[done + n, ear] = s.out[ear, n]
            for n in range(length):
                history[ear, n] = history[ear, count + n]
        s.frames += count
        done += count
