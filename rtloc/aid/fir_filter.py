"""The hearing aid's FIR filters, from each microphone to each ear. New taps are designed and faded in every 5 ms."""

from typing import Any

import numpy as np

from rtloc.aid import fast_gains, filter_design
from rtloc.aid.exchange import SLOTS
from rtloc.aid.filter_design import Tables
from rtloc.dsp.resample import finite, hop_end
from rtloc.grid import HOPS_PER_SECOND, Floats, Records
from rtloc.jit.compile import kernel, record, subkernel
from rtloc.jit.fence import fence
from rtloc.jit.simd import WIDTH, Vector, broadcast, load, minimum, store

# A hop has two steps. The side chain has the first of them to finish the hop before, whose steering acts from then on.
STEP_SECONDS = 0.005
RUN = 512  # samples that are filtered at a time
# If the side chain stops, nothing would let a warning through. So after this long, the enhancement fades out.
_STALE_HOPS = 50

FRESH = {"ramp": np.arange(WIDTH), "hop": -1, "step": -1}


def state_layout(microphones: int) -> np.dtype[Any]:
    """Lay out the state."""
    return record(
        fast=fast_gains.state_layout(microphones),
        out=(2, RUN + WIDTH),
        ramp=(WIDTH,),
        rate=np.int64,
        frames=np.int64,
        hop=np.int64,  # the hop whose steering is in force
        step=np.int64,  # the step whose filters are fading in
        newest=np.int64,  # which of the two sets of filters those are
        fade_start=np.int64,
        late=np.int64,  # hops whose steering was not there at its first sample
    )


@subkernel
def _convolve(history: Floats, start: int, taps: Floats) -> tuple[Vector, Vector]:
    """Compute 32 samples of each ear.

    Every sample is summed in the same order, so any block size gives the same bits.
    """
    left = right = broadcast(0.0)
    for source in range(len(taps)):
        for k in range(taps.shape[2]):
            samples = load(history, (source, start - k))
            left += samples * taps[source, 0, k]
            right += samples * taps[source, 1, k]
    return left, right


@subkernel
def _take_steering(s: Any, mailbox: Any, slots: Records, steering: Records) -> float:
    """Copy the newest steering that is due at this step, and return the depth of the enhancement."""
    due = max(s.step - 1, 0) // 2
    hop = min(due, mailbox.latest)
    fence()
    if due > hop and s.step % 2:
        s.late += 1
    if hop > s.hop and mailbox.hops[hop % SLOTS] == hop:
        steering[0] = slots[hop % SLOTS]
        s.hop = hop
    return steering[0].depth * min(max(2 - (due - s.hop) / _STALE_HOPS, 0.0), 1.0)


@kernel
def filter_block(
    state: Records,
    mailbox: Records,
    slots: Records,
    steering: Records,
    weights: Records,
    tables: Tables,
    filters: Floats,
    history: Floats,
    block: Floats,
    out: Floats,
) -> None:
    """Filter `block` (frames, microphones) into `out` (frames, 2), taking each hop's steering from `slots` when due.

    `filters` (2, microphones, ears, taps) holds the old and the new taps of the crossfade. `history` has a row for
    each microphone, which is 512 + 32 samples longer than the fast gains' window.
    """
    s = state[0]
    length = len(tables.window)
    fade_frames = int(STEP_SECONDS * s.rate)
    done = 0
    while done < len(block):
        hop = s.frames * HOPS_PER_SECOND // s.rate
        middle = hop_end(hop, s.rate) + fade_frames
        step, end = (2 * hop, middle) if s.frames < middle else (2 * hop + 1, hop_end(hop + 1, s.rate))
        if step != s.step:
            is_first = s.step < 0
            s.step = step
            depth = _take_steering(s, mailbox[0], slots, steering)
            fast_gains.compute_features(s.fast, steering[0].beams, history, 0, tables)
            fast_gains.run_network(s.fast, weights[0], steering[0].beams)
            if filter_design.design(steering[0], s.fast.gains, depth, tables, filters[1 - s.newest]):
                s.newest = 1 - s.newest
                s.fade_start = s.frames - is_first * fade_frames

        count = min(end - s.frames, len(block) - done, RUN)
        for source in range(len(history)):
            for n in range(count):
                sample = finite(block[done + n, source])
                history[source, length + n] = sample if abs(sample) > 1e-15 else 0.0
        faded = s.frames - s.fade_start
        for n in range(0, count, WIDTH):
            new = _convolve(history, length + n, filters[s.newest])
            old = _convolve(history, length + n, filters[1 - s.newest]) if faded < fade_frames else new
            share = minimum((load(s.ramp, 0) + min(faded + n, fade_frames)) * (1 / fade_frames), 1.0)
            for ear in range(2):
                store(s.out, (ear, n), old[ear] + share * (new[ear] - old[ear]))
        for ear in range(2):
            for n in range(count):
                out[done + n, ear] = s.out[ear, n]
        for source in range(len(history)):
            for n in range(length):
                history[source, n] = history[source, count + n]
        s.frames += count
        done += count
