"""The paper's learning-free baseline: noise reduction in each ear, joined by an adaptive post-filter (APAB).

The paper gives no formula. Here each bin's noise power is tracked through the speech presence probability (Gerkmann and
Hendriks 2012). The bin gets the Wiener gain of a decision-directed a priori SNR (Ephraim and Malah 1984). A band's gain
is its output power over its input power, for both ears together, and is at most 1. The MMSE amplitude gain does worse,
because it exceeds 1 in the noise's own dips.
"""

import numpy as np

from rtloc.dsp.gammatone import BIN_WEIGHTS
from rtloc.dsp.stft import TINY, into_bands
from rtloc.grid import BINS, Floats, Records
from rtloc.jit.compile import kernel, record
from rtloc.jit.simd import load, minimum, store

ALPHA = 0.975  # the paper's time constant of 0.396 s
SPEECH_SNR = 10**1.5  # the SNR that a bin is taken to have when speech is present
NOISE_SMOOTHING = 0.87  # 72 ms
PRESENCE_SMOOTHING = 0.936  # 152 ms
LEAST_SNR = 10**-2.5
# The first hops count as noise. With fewer, the reverberation still builds up, and the estimate starts far too low.
START_HOPS = 15

STATE = record(noise=(2, BINS), presence=(2, BINS), clean=(2, BINS), clean_sum=(BINS,), hops=np.int64)


@kernel
def gains(state: Records, hops: Records, out: Floats) -> None:
    """Write each band's gain to `out` (hops, bands)."""
    s = state[0]
    for t in range(len(hops)):
        power = hops[t].power
        if not hops[t].has_signal:
            store(out, t, 0.0)
            continue
        s.hops += 1
        for ear in range(2):
            for k in range(BINS):
                noisy = power[ear, k]
                noise = s.noise[ear, k]
                if s.hops <= START_HOPS:
                    noise += (noisy - noise) / s.hops
                else:
                    exponent = np.float32(min(noisy / noise * SPEECH_SNR / (1 + SPEECH_SNR), 30))
                    present = 1 / (1 + (1 + SPEECH_SNR) * np.exp(-exponent))
                    s.presence[ear, k] += (1 - PRESENCE_SMOOTHING) * (present - s.presence[ear, k])
                    # Without this cap, the noise estimate could stop following a noise that has become louder.
                    present = min(present, 0.99) if s.presence[ear, k] > 0.99 else present
                    noise += (1 - NOISE_SMOOTHING) * (1 - present) * (noisy - noise)
                s.noise[ear, k] = noise
                posterior_snr = noisy / noise
                prior_snr = max(ALPHA * s.clean[ear, k] / noise + (1 - ALPHA) * max(posterior_snr - 1, 0), LEAST_SNR)
                wiener = prior_snr / (1 + prior_snr)
                s.clean[ear, k] = wiener * wiener * noisy + TINY
        for k in range(BINS):
            s.clean_sum[k] = s.clean[0, k] + s.clean[1, k]
        magnitudes = hops[t].magnitudes
        input_power = load(magnitudes, 0) * load(magnitudes, 0) + load(magnitudes, 1) * load(magnitudes, 1)
        store(out, t, minimum(into_bands(s.clean_sum, BIN_WEIGHTS) / input_power, 1.0))
