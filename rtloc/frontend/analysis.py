"""All of a hop's signal processing in one compiled call."""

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
from rtloc.jit.compile import kernel, record
from rtloc.jit.simd import WIDTH, load, store

STATE = record(
    history=(2, resample.MAX_TAPS + resample.MAX_HOP),
    window=(2, WINDOW_LENGTH),
    filters=(2, gammatone.ORDER, 2, BANDS),
    filter_work=(gammatone.STRIDE, 2, BANDS),
    bands=(2, MAX_LAG + HOP, BANDS),
    halves=(2, *binaural_cues.SUMS_SHAPE),
    fft_work=np.dtype((np.complex64, (2, FFT_SIZE))),
    onsets=onset_cues.STATE,
    dc_offset=np.dtype((np.float64, (2,))),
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
    **CONDITION,
)


@kernel
def analyse(
    state: Records, nmf_state: Records, filters: Floats, block: Floats, hops: Records, cues: Floats, filled: int
) -> None:
    """Fill `hops` (hops,) and `cues` (hops, cue sets, 34, bands) from the first `filled` frames of `block` (frames, 2).

    What is left of the block moves to its start.
    """
    s = state[0]
    used = 0
    for t in range(len(hops)):
        out = hops[t]
        hop = s.progress[0]
        first = hop % HOPS_PER_SECOND * HOP
        count = resample.frames_until(first + HOP, s.rate) - resample.frames_until(first, s.rate)
        varies = resample.remove_dc(block, used, count, s.rate, hop == 0, s.dc_offset, s.history)
        resample.resample_hop(s.history, hop, s.rate, filters, out.audio)
        used += count
        s.progress[0] = hop + 1
        out.time = (hop + 1) / HOPS_PER_SECOND

        for ear in range(2):
            gammatone.filter_hop(out.audio[ear], s.filters[ear], s.filter_work, s.bands[ear])
            for n in range(0, HOP, WIDTH):
                store(s.window, (ear, n), load(s.window, (ear, HOP + n)))
                store(s.window, (ear, HOP + n), load(out.audio, (ear, n)))
        stft.transform(s.window, s.fft_work, out.spectrum)
        stft.band_magnitudes(out.spectrum, out.power, out.magnitudes)
        channels.check_hop(s.channels, varies, out)

        binaural_cues.sum_hop(s.bands, s.halves[(hop + 1) % 2])
        binaural_cues.frame_cues(s.halves, cues[t, FRAME_CUES], out.energy)
        if cues.shape[1] > ONSET_CUES:
            onset_cues.compute_onset_cues(
                s.onsets, out.has_signal, out.energy, cues[t, FRAME_CUES], cues[t, ONSET_CUES], out.onset_strength
            )
        if out.has_signal and nmf_state[0].count:
            nmf.separate_online(nmf_state[0], out.magnitudes, out.target, out.masker)
        else:
            store(out.target, 0, 0.0)
            store(out.masker, 0, load(out.magnitudes, 0) + load(out.magnitudes, 1))
    for n in range(filled - used):
        block[n, 0], block[n, 1] = block[used + n, 0], block[used + n, 1]
    s.progress[1] = filled - used
