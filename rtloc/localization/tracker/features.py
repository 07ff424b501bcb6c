"""What the tracker reads each hop. Nothing here depends on the level, on left and right, or on a particular head.

The constants that scale and centre the features are part of a trained tracker: changing one needs a new model format.
"""

from typing import Any

import numpy as np

from rtloc import grid
from rtloc.frontend.binaural_cues import coherence
from rtloc.grid import BANDS, DIRECTIONS, Floats, Records
from rtloc.jit.compile import kernel, part, record
from rtloc.jit.simd import Vector, broadcast, ema_update, load, log, maximum, minimum, reduce_sum, store
from rtloc.localization.tracker import mahalanobis, pitch

(
    LEVEL,  # against the running level of all bands
    CONTRAST,  # against the band's running mean
    ONSET,  # against the last few hops
    NOVELTY,
    RISE,
    ENTROPY,
    FAMILIARITY,  # agreement with the band's running mean posterior
    TARGET_SHARE,  # from online NMF
    COHERENCE,
    PERSISTENCE,  # agreement with the previous hop
    COMMONNESS,  # agreement with all bands' running mean posterior
    RISE_ENTROPY,
    RISE_FAMILIARITY,
    RISE_CONSENSUS,  # agreement with the other bands that rise
    HARMONICITY,
    RESTLESSNESS,  # how much the band's level usually varies
) = range(16)
PER_BAND = 16
PER_HOP = pitch.OUTPUTS + 3
KINDS = 3  # of evidence for a direction in a band

# One hop's inputs lie in one row: what belongs to the whole hop, the features band by band, then the evidence.
# The tracker's LSTM reads the start of the row, up to the eighth feature of the bands.
INPUTS = record(per_hop=(PER_HOP,), per_band=(PER_BAND, BANDS), evidence=(DIRECTIONS, KINDS, BANDS))
OVERVIEW = PER_HOP + 8 * BANDS
_MEAN_RATE = 0.01  # running means span 1 s; until then they are plain means
_FLOOR = 1e-3  # added to probabilities, so that no band can veto a direction

STATE = record(
    mean=(BANDS,),
    lately=(BANDS,),
    restlessness=(BANDS,),
    mean_posterior=(DIRECTIONS, BANDS),
    last_posterior=(DIRECTIONS, BANDS),
    novelty=mahalanobis.STATE,
    voicing=pitch.STATE,
    level=np.float64,
    hops=np.int64,
)


@part
def _bounded(value: Vector) -> Vector:
    return minimum(maximum(value, -4.0), 4.0)


@part
def _agreement(overlap: Vector) -> Vector:
    return 0.7 * log(overlap * DIRECTIONS + 0.05)


@part
def _describe_levels(s: Any, frame: Any, rate: float, bands: Floats) -> float:
    """Write the features of level, and return the whole frame's level against its running mean."""
    left, right = load(frame.magnitudes, 0), load(frame.magnitudes, 1)
    power = left * left + right * right
    s.level += (reduce_sum(power) - s.level) * rate
    level = log(power)
    contrast = level - ema_update(s.mean, 0, level, rate)
    store(bands, LEVEL, _bounded(0.25 * (level - np.log(s.level / BANDS)) + 0.6))
    store(bands, CONTRAST, _bounded(0.5 * contrast))
    store(bands, ONSET, _bounded(1.2 * (level - ema_update(s.lately, 0, level, max(rate, 0.3)))))
    store(bands, RESTLESSNESS, _bounded(ema_update(s.restlessness, 0, maximum(contrast, 1e-6 - contrast), rate) - 1.0))
    target, masker = load(frame.target, 0), load(frame.masker, 0)
    store(bands, TARGET_SHARE, (target * target - masker * masker) / (target * target + masker * masker + 1e-30))
    return max(0.5 * np.log(reduce_sum(power) / s.level), -4.0)


@part
def _describe_directions(s: Any, plain: Floats, rise: Floats, rate: float, bands: Floats, evidence: Floats) -> None:
    rising = minimum(maximum(load(bands, RISE), 0.0), 1.0)
    others = reduce_sum(rising) - rising + 0.01
    entropy = familiar = persistent = common = broadcast(0.0)
    rise_entropy = rise_familiar = consensus = plain_mean = rise_mean = broadcast(0.0)
    for d in range(DIRECTIONS):
        p, q = load(plain, d) + _FLOOR, load(rise, d) + _FLOOR
        log_p, log_q = log(p * DIRECTIONS), log(q * DIRECTIONS)
        store(evidence, (d, 0), log_p)
        store(evidence, (d, 1), log_q)
        store(evidence, (d, 2), 3.0 * p - 3 / DIRECTIONS)
        plain_mean, rise_mean = plain_mean + log_p * (1 / DIRECTIONS), rise_mean + log_q * (1 / DIRECTIONS)
        mean = ema_update(s.mean_posterior, d, p, rate)
        entropy, rise_entropy = entropy + p * log_p, rise_entropy + q * log_q
        familiar, rise_familiar = familiar + p * mean, rise_familiar + q * mean
        persistent += p * load(s.last_posterior, d)
        common += p * reduce_sum(mean)
        consensus += q * (reduce_sum(q * rising) - q * rising)
        store(s.last_posterior, d, p)
    for d in range(DIRECTIONS):
        store(evidence, (d, 0), 0.25 * (load(evidence, (d, 0)) - plain_mean))
        store(evidence, (d, 1), 0.25 * (load(evidence, (d, 1)) - rise_mean))
    store(bands, ENTROPY, 1.5 * entropy - 1.2)
    store(bands, RISE_ENTROPY, 1.5 * rise_entropy - 1.2)
    store(bands, FAMILIARITY, _agreement(familiar))
    store(bands, RISE_FAMILIARITY, _agreement(rise_familiar))
    store(bands, PERSISTENCE, _agreement(persistent))
    store(bands, COMMONNESS, _agreement(common * (1 / BANDS)))
    store(bands, RISE_CONSENSUS, _agreement(maximum(consensus, 0.0) / others))


@kernel
def describe(state: Records, frames: Records, cues: Floats, posteriors: Floats, inputs: Records) -> None:
    """Write each hop's `inputs` from the front end's evidence, which must have both views.

    The evidence is both log posteriors, which multiply over the bands and so are sharp, and the plain posterior itself,
    which adds and so shows two talkers at once. Digital silence gives zeros, and leaves the running means alone.
    """
    s = state[0]
    for t in range(len(frames)):
        frame, bands, per_hop, evidence = frames[t], inputs[t].per_band, inputs[t].per_hop, inputs[t].evidence
        if not frame.heard:
            for k in range(PER_BAND):
                store(bands, k, 0.0)
            for k in range(PER_HOP):
                per_hop[k] = 0.0
            for d in range(DIRECTIONS):
                for kind in range(KINDS):
                    store(evidence, (d, kind), 0.0)
            per_hop[-1] = 2.0
            continue
        s.hops += 1
        rate = max(1 / s.hops, _MEAN_RATE)
        per_hop[-3] = _describe_levels(s, frame, rate, bands)
        per_hop[-2] = 0.5 * np.log(rate / _MEAN_RATE)
        per_hop[-1] = 0.0
        store(bands, HARMONICITY, _bounded(1.5 * pitch.describe(s.voicing, frame.audio, rate, per_hop)))
        store(
            bands,
            NOVELTY,
            _bounded(0.7 * mahalanobis.novelty(s.novelty, frame.spectrum, frame.power, rate, s.hops > 10)),
        )
        store(bands, RISE, _bounded(0.8 * load(frame.rise, 0)))
        store(bands, COHERENCE, -0.7 * log(maximum(1.01 - coherence(cues[t, grid.PLAIN]), 0.01)) - 1.2)
        _describe_directions(s, posteriors[t, grid.PLAIN], posteriors[t, grid.RISE], rate, bands, evidence)
