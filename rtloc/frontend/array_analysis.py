"""A hop's signal processing for any microphones, and the fusion of their pairs' posteriors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtloc.dsp import stft
from rtloc.dsp.checks import array, channels
from rtloc.dsp.checks.conditions import BOTH, IDENTICAL, OK
from rtloc.frontend import analysis
from rtloc.geometry.pairs import MAX_PAIRS
from rtloc.grid import BINS, CUES, HOP, MAX_MICROPHONES, Floats, Records
from rtloc.jit.compile import aligned_record, kernel, record, subkernel
from rtloc.jit.simd import WIDTH, broadcast, exp, load, log, store

# The filters take the microphones two at a time, in the order of their channels. With an odd number, the last bank
# takes the last two.
BANK = aligned_record(filters=analysis.FILTERS, audio=(2, HOP), spectrum=(2, 2, BINS), gains=(2,))
STATE = record(
    check=array.STATE,
    ends=np.dtype((np.int64, (MAX_PAIRS, 2))),  # each pair's two microphones
    columns=np.dtype((np.int64, (MAX_MICROPHONES,))),  # the caller's column for each microphone
    dead_channels=np.uint64,
    inverted_channels=np.uint64,
    faulty_channel=np.int64,
    has_mirror_image=np.bool_,
    is_checked=np.bool_,
)


@subkernel
def place_of(microphone: int, count: int) -> tuple[int, int]:
    """Return which bank filters one of `count` microphones, and on which of its two sides."""
    return microphone // 2, 1 if microphone == count - 1 else microphone % 2


@subkernel
def _copy_microphone(bank: Any, side: int, out: Any, ear: int) -> None:
    for n in range(0, HOP, WIDTH):
        store(out.audio, (ear, n), load(bank.audio, (side, n)))
    for part in range(2):
        for k in range(0, BINS, WIDTH):
            store(out.spectrum, (ear, part, k), load(bank.spectrum, (side, part, k)))


@subkernel
def _write_condition(a: Any, banks: Records, count: int, out: Any) -> None:
    """Turn the reference pair's condition into the array's."""
    out.in_array = count > 2
    out.dead_channels = a.dead_channels
    out.inverted_channels = a.inverted_channels
    out.has_mirror_image = a.has_mirror_image
    out.faulty_channel = a.faulty_channel if out.faulty_channel == BOTH else a.columns[a.ends[0, out.faulty_channel]]
    for microphone in range(count if out.condition == IDENTICAL else 0):  # one pair is alike for a talker broadside
        bank, side = place_of(microphone, count)
        if not array.is_copy(out.audio[0], banks[bank].audio[side]):
            out.condition = OK


@kernel
def analyse(
    state: Records,
    array_state: Records,
    banks: Records,
    pairs: Records,
    nmf_state: Records,
    resampler: Floats,
    block: Floats,
    hops: Records,
    spectra: Floats,
    cues: Floats,
    filled: int,
) -> int:
    """Fill `hops` for the reference pair, and `cues` (pairs, hops, cue sets, 34, bands) for all pairs.

    `spectra` gets each microphone's spectrum, without the gain of a calibration.
    Returns 0, or else it has stopped after that many hops, because the pairs must be chosen again.
    """
    s, a = state[0], array_state[0]
    count = block.shape[1]
    used = 0
    for t in range(len(hops)):
        out = hops[t]
        varies = False
        for number in range(len(banks)):
            bank = banks[number]
            first = min(2 * number, count - 2)
            varies |= analysis.take_hop(s, bank.filters, resampler, block[:, first : first + 2], used, bank.audio)
            for side in range(2):
                for n in range(0, HOP, WIDTH):
                    store(bank.audio, (side, n), load(bank.audio, (side, n)) * bank.gains[side])
            analysis.filter_hop(s, bank.filters, bank.audio, bank.spectrum)
            for side in range(2):
                array.observe(a.check, first + side, bank.audio[side], bank.spectrum[side])
                for part in range(2):
                    for k in range(0, BINS, WIDTH):
                        value = load(bank.spectrum, (side, part, k)) * (1 / bank.gains[side])
                        store(spectra, (t, first + side, part, k), value)

        for ear in range(2):
            number, side = place_of(a.ends[0, ear], count)
            _copy_microphone(banks[number], side, out, ear)
        stft.band_magnitudes(out.spectrum, out.power, out.magnitudes)
        channels.check_hop(s.channels, varies, out)
        _write_condition(a, banks, count, out)

        for pair in range(len(cues) - 1, -1, -1):  # the reference pair comes last, so that `out` keeps its values
            left, left_side = place_of(a.ends[pair, 0], count)
            right, right_side = place_of(a.ends[pair, 1], count)
            left_bands, right_bands = banks[left].filters.bands[left_side], banks[right].filters.bands[right_side]
            analysis.pair_cues(s, pairs[pair], left_bands, right_bands, out, cues[pair, t])
        used += analysis.finish_hop(s, nmf_state[0], out)
        if a.is_checked and varies and array.update(a.check):
            analysis.keep_rest(s, block, used, filled)
            return t + 1
    analysis.keep_rest(s, block, used, filled)
    return 0


@kernel
def fuse(
    rows: NDArray[np.uint8],
    weights: Floats,
    exponent: float,
    pair_cues: Floats,
    pair_posteriors: Floats,
    cues: Floats,
    fused: Floats,
) -> None:
    """Write each band's `fused` posterior (hops, cue sets, directions, bands), and copy the reference pair's `cues`.

    A direction's likelihood is the product over the pairs, summed over the hypotheses of `geometry.pairs.Lookup`.
    """
    directions, hypotheses, pairs = rows.shape
    for t in range(len(fused)):
        for cue_set in range(fused.shape[1]):
            for row in range(CUES):
                store(cues, (t, cue_set, row), load(pair_cues, (0, t, cue_set, row)))
            total = broadcast(0.0)
            for d in range(directions):
                likelihood = broadcast(0.0)
                for h in range(hypotheses):
                    product = broadcast(1.0)
                    for pair in range(pairs):
                        row = int(rows[d, h, pair])
                        below = load(pair_posteriors, (pair, t, cue_set, row)) * weights[d, h, pair, 0]
                        above = load(pair_posteriors, (pair, t, cue_set, row + 1)) * weights[d, h, pair, 1]
                        product = product * (below + above + weights[d, h, pair, 2])
                    likelihood += product
                if exponent < 1:
                    likelihood = exp(log(likelihood) * exponent)
                store(fused, (t, cue_set, d), likelihood)
                total += likelihood
            scale = 1.0 / total
            for d in range(directions):
                store(fused, (t, cue_set, d), load(fused, (t, cue_set, d)) * scale)
