"""All of a hop's signal processing in one compiled call."""

from typing import Any

import numpy as np

from rtloc.dsp import gammatone, nmf, resample, stft
from rtloc.dsp.checks import channels
from rtloc.dsp.checks.conditions import CONDITION
from rtloc.frontend import binaural_cues, onset_cues
from rtloc.grid import (
    BANDS,
    BINS,
    FFT_SIZE,
    FRAME_CUES,
    HOP,
    HOPS_PER_SECOND,
    MAX_LAG,
    ONSET_CUES,
    WINDOW_LENGTH,
    Floats,
    Records,
)
from rtloc.jit.compile import aligned_record, kernel, record, subkernel
from rtloc.jit.simd import WIDTH, load, store

# The filters take two channels at a time, and the cues are those of a pair. For two ears, both are the same two.
FILTERS = aligned_record(
    history=(2, resample.MAX_TAPS + resample.MAX_HOP),
    window=(2, WINDOW_LENGTH),
    gammatone=(2, gammatone.ORDER, 2, BANDS),
    bands=(2, MAX_LAG + HOP, BANDS),
    dc_offset=np.dtype((np.float64, (2,))),
)
PAIR = aligned_record(halves=(2, *binaural_cues.SUMS_SHAPE), onsets=onset_cues.STATE)
STATE = record(
    filters=FILTERS,
    pair=PAIR,
    filter_work=(gammatone.STRIDE, 2, BANDS),
    fft_work=np.dtype((np.complex64, (2, FFT_SIZE))),
    channels=channels.STATE,
    progress=np.dtype((np.int64, (2,))),  # hops done, and frames that wait in the block for the next hop
    rate=np.int64,
)

HOP_RECORD = record(
    audio=(2, HOP),  # the hop at 16 kHz
    spectrum=(2, 2, BINS),  # by ear, then real and imaginary
    power=(2, BINS),
    magnitudes=(2, BANDS),
    energy=(2, BANDS),  # of the rectified gammatone bands, less their mean
    onset_strength=(BANDS,),  # log of the recent energy over the background's; written only with the onset cues
    target=(BANDS,),  # online NMF's magnitudes, summed over the ears
    masker=(BANDS,),
    time=np.float64,
    has_signal=np.bool_,  # false in digital silence
    has_mirror_image=np.bool_,  # faults have left only a line of an array, which cannot tell front from back
    **CONDITION,
)


@subkernel
def frames_in(hop: int, rate: int) -> int:
    """Return how many input frames the hop of this number takes."""
    first = hop % HOPS_PER_SECOND * HOP
    return resample.frames_until(first + HOP, rate) - resample.frames_until(first, rate)


@subkernel
def take_hop(s: Any, filters: Any, resampler: Floats, block: Floats, start: int, audio: Floats) -> bool:
    """Write the next hop of two channels, from frame `start` of `block`, to `audio`. Returns whether they varied."""
    hop = s.progress[0]
    count = frames_in(hop, s.rate)
    varies = resample.remove_dc(block, start, count, s.rate, hop == 0, filters.dc_offset, filters.history)
    resample.resample_hop(filters.history, hop, s.rate, resampler, audio)
    return varies


@subkernel
def filter_hop(s: Any, filters: Any, audio: Floats, spectrum: Floats) -> None:
    """Pass two channels' hop through the gammatone filters, and write their `spectrum`."""
    for ear in range(2):
        gammatone.filter_hop(audio[ear], filters.gammatone[ear], s.filter_work, filters.bands[ear])
        for n in range(0, HOP, WIDTH):
            store(filters.window, (ear, n), load(filters.window, (ear, HOP + n)))
            store(filters.window, (ear, HOP + n), load(audio, (ear, n)))
    stft.transform(filters.window, s.fft_work, spectrum)


@subkernel
def pair_cues(s: Any, pair: Any, left: Floats, right: Floats, out: Any, cues: Floats) -> None:
    """Write a pair's `cues` (cue sets, 34, bands), and its energy and onset strength to the hop's record `out`."""
    binaural_cues.sum_hop(left, right, pair.halves[(s.progress[0] + 1) % 2])
    binaural_cues.frame_cues(pair.halves, cues[FRAME_CUES], out.energy)
    if len(cues) > ONSET_CUES:
        onset_cues.compute_onset_cues(
            pair.onsets, out.has_signal, out.energy, cues[FRAME_CUES], cues[ONSET_CUES], out.onset_strength
        )


@subkernel
def finish_hop(s: Any, nmf_state: Any, out: Any) -> int:
    """Run NMF on the hop's record `out`, and count the hop. Returns how many frames it took."""
    if out.has_signal and nmf_state.count:
        nmf.separate_online(nmf_state, out.magnitudes, out.target, out.masker)
    else:
        store(out.target, 0, 0.0)
        store(out.masker, 0, load(out.magnitudes, 0) + load(out.magnitudes, 1))
    s.progress[0] += 1
    out.time = s.progress[0] / HOPS_PER_SECOND
    return frames_in(s.progress[0] - 1, s.rate)


@subkernel
def keep_rest(s: Any, block: Floats, used: int, filled: int) -> None:
    """Move the frames of `block` that no hop has used to its start."""
    for n in range(filled - used):
        for channel in range(block.shape[1]):
            block[n, channel] = block[used + n, channel]
    s.progress[1] = filled - used


@kernel
def analyse(
    state: Records, nmf_state: Records, resampler: Floats, block: Floats, hops: Records, cues: Floats, filled: int
) -> None:
    """Fill `hops` (hops,) and `cues` (hops, cue sets, 34, bands) from the first `filled` frames of `block`."""
    s = state[0]
    used = 0
    for t in range(len(hops)):
        out = hops[t]
        varies = take_hop(s, s.filters, resampler, block, used, out.audio)
        filter_hop(s, s.filters, out.audio, out.spectrum)
        stft.band_magnitudes(out.spectrum, out.power, out.magnitudes)
        channels.check_hop(s.channels, varies, out)
        pair_cues(s, s.pair, s.filters.bands[0], s.filters.bands[1], out, cues[t])
        used += finish_hop(s, nmf_state[0], out)
    keep_rest(s, block, used, filled)
