"""The tracker's features. None depends on the input's level, on left and right, or on a particular head.

The constants that scale and centre them are part of a trained tracker. After a change, a model's test vector fails.
"""

from typing import Any

import numpy as np

from rtloc.frontend.binaural_cues import coherence
from rtloc.grid import BANDS, DIRECTIONS, FRAME_CUES, ONSET_CUES, Floats, Records
from rtloc.jit.compile import kernel, record, subkernel
from rtloc.jit.simd import Vector, broadcast, ema_update, load, log, maximum, minimum, reduce_sum, store
from rtloc.localization.tracker import mahalanobis, pitch
from rtloc.model.spec import Features

HOP_FEATURES = Features()
PITCH = HOP_FEATURES.add("fine_spectrum", pitch.FINE_SPECTRUM_BINS)  # `pitch` writes its features from here on
PITCH_SUMMARY = HOP_FEATURES.extend(pitch.SUMMARY_FEATURES)
HOP_LEVEL = HOP_FEATURES.add("hop_level")  # against its running mean
WARM_UP = HOP_FEATURES.add("warm_up")  # how few hops the running means still hold
DIGITAL_SILENCE = HOP_FEATURES.add("digital_silence")

BAND_FEATURES = Features()
LEVEL = BAND_FEATURES.add("level")  # against the running level of all bands
CONTRAST = BAND_FEATURES.add("contrast")  # the level against the band's running mean
ATTACK = BAND_FEATURES.add("attack")  # the level against the last few hops
MAHALANOBIS = BAND_FEATURES.add("mahalanobis_distance")  # from the background's spatial covariance
ONSET_STRENGTH = BAND_FEATURES.add("onset_strength")
ENTROPY = BAND_FEATURES.add("entropy")  # of the band's posterior
FAMILIARITY = BAND_FEATURES.add("familiarity")  # agreement with the band's running mean posterior
NMF_MASK = BAND_FEATURES.add("nmf_mask")
_OVERVIEW_FEATURES = BAND_FEATURES.size  # the LSTM reads the bands' features up to here
COHERENCE = BAND_FEATURES.add("coherence")
PERSISTENCE = BAND_FEATURES.add("persistence")  # agreement with the previous hop's posterior
COMMONNESS = BAND_FEATURES.add("commonness")  # agreement with all bands' running mean posterior
ONSET_ENTROPY = BAND_FEATURES.add("onset_entropy")
ONSET_FAMILIARITY = BAND_FEATURES.add("onset_familiarity")
ONSET_CONSENSUS = BAND_FEATURES.add("onset_consensus")  # agreement with the other bands that have an onset
HARMONICITY = BAND_FEATURES.add("harmonicity")
MODULATION_DEPTH = BAND_FEATURES.add("modulation_depth")  # how much the band's level usually varies

# The kinds of evidence for each direction in each band.
EVIDENCE_FEATURES = Features()
LOG_POSTERIOR = EVIDENCE_FEATURES.add("log_posterior")
ONSET_LOG_POSTERIOR = EVIDENCE_FEATURES.add("onset_log_posterior")
POSTERIOR = EVIDENCE_FEATURES.add("posterior")

PER_HOP = HOP_FEATURES.size
PER_BAND = BAND_FEATURES.size
KINDS = EVIDENCE_FEATURES.size
NAMES = [*HOP_FEATURES.rows, *BAND_FEATURES.rows, *EVIDENCE_FEATURES.rows]

OVERVIEW = PER_HOP + _OVERVIEW_FEATURES * BANDS  # the LSTM reads so many values from the start of the inputs
_MEAN_ALPHA = 0.01  # running means span 1 s; until then they are plain means
_FLOOR = 1e-3  # added to probabilities, so that no band can veto a direction


def inputs_layout(directions: int) -> np.dtype[Any]:
    """Lay out one hop's features, on the half circle or the whole circle."""
    return record(per_hop=(PER_HOP,), per_band=(PER_BAND, BANDS), evidence=(directions, KINDS, BANDS))


def state_layout(directions: int) -> np.dtype[Any]:
    """Lay out one stream's running means. They start as zeros."""
    return record(
        mean_level=(BANDS,),
        recent_level=(BANDS,),
        modulation_depth=(BANDS,),
        mean_posterior=(directions, BANDS),
        last_posterior=(directions, BANDS),
        mahalanobis=mahalanobis.STATE,
        pitch=pitch.STATE,
        level=np.float64,
        hops=np.int64,
    )


INPUTS = inputs_layout(DIRECTIONS)
STATE = state_layout(DIRECTIONS)


@subkernel
def _bounded(value: Vector) -> Vector:
    return minimum(maximum(value, -4.0), 4.0)


@subkernel
def _agreement(overlap: Vector, directions: int) -> Vector:
    return 0.7 * log(overlap * directions + 0.05)


@subkernel
def _level_features(s: Any, hop: Any, alpha: float, bands: Floats) -> float:
    """Write the features that come from the levels, and return the whole hop's level against its running mean."""
    left, right = load(hop.magnitudes, 0), load(hop.magnitudes, 1)
    power = left * left + right * right
    s.level += (reduce_sum(power) - s.level) * alpha
    level = log(power)
    contrast = level - ema_update(s.mean_level, 0, level, alpha)
    store(bands, LEVEL, _bounded(0.25 * (level - np.log(s.level / BANDS)) + 0.6))
    store(bands, CONTRAST, _bounded(0.5 * contrast))
    store(bands, ATTACK, _bounded(1.2 * (level - ema_update(s.recent_level, 0, level, max(alpha, 0.3)))))
    store(
        bands,
        MODULATION_DEPTH,
        _bounded(ema_update(s.modulation_depth, 0, maximum(contrast, 1e-6 - contrast), alpha) - 1.0),
    )
    target, masker = load(hop.target, 0), load(hop.masker, 0)
    store(bands, NMF_MASK, (target * target - masker * masker) / (target * target + masker * masker + 1e-30))
    return max(0.5 * np.log(reduce_sum(power) / s.level), -4.0)


@subkernel
def _direction_features(
    s: Any, frame_posterior: Floats, onset_posterior: Floats, alpha: float, bands: Floats, evidence: Floats
) -> None:
    directions = len(s.mean_posterior)
    onset_weight = minimum(maximum(load(bands, ONSET_STRENGTH), 0.0), 1.0)
    others = reduce_sum(onset_weight) - onset_weight + 0.01
    entropy = familiar = persistent = common = broadcast(0.0)
    onset_entropy = onset_familiar = consensus = frame_mean = onset_mean = broadcast(0.0)
    for d in range(directions):
        p, q = load(frame_posterior, d) + _FLOOR, load(onset_posterior, d) + _FLOOR
        log_p, log_q = log(p * directions), log(q * directions)
        store(evidence, (d, LOG_POSTERIOR), log_p)
        store(evidence, (d, ONSET_LOG_POSTERIOR), log_q)
        store(evidence, (d, POSTERIOR), 3.0 * p - 3 / directions)
        frame_mean, onset_mean = frame_mean + log_p * (1 / directions), onset_mean + log_q * (1 / directions)
        mean = ema_update(s.mean_posterior, d, p, alpha)
        entropy, onset_entropy = entropy + p * log_p, onset_entropy + q * log_q
        familiar, onset_familiar = familiar + p * mean, onset_familiar + q * mean
        persistent += p * load(s.last_posterior, d)
        common += p * reduce_sum(mean)
        consensus += q * (reduce_sum(q * onset_weight) - q * onset_weight)
        store(s.last_posterior, d, p)
    for d in range(directions):
        store(evidence, (d, LOG_POSTERIOR), 0.25 * (load(evidence, (d, LOG_POSTERIOR)) - frame_mean))
        store(evidence, (d, ONSET_LOG_POSTERIOR), 0.25 * (load(evidence, (d, ONSET_LOG_POSTERIOR)) - onset_mean))
    store(bands, ENTROPY, 1.5 * entropy - 1.2)
    store(bands, ONSET_ENTROPY, 1.5 * onset_entropy - 1.2)
    store(bands, FAMILIARITY, _agreement(familiar, directions))
    store(bands, ONSET_FAMILIARITY, _agreement(onset_familiar, directions))
    store(bands, PERSISTENCE, _agreement(persistent, directions))
    store(bands, COMMONNESS, _agreement(common * (1 / BANDS), directions))
    store(bands, ONSET_CONSENSUS, _agreement(maximum(consensus, 0.0) / others, directions))


@kernel
def compute_features(state: Records, hops: Records, cues: Floats, posteriors: Floats, inputs: Records) -> None:
    """Write each hop's `inputs` from the front end's evidence, which must have both cue sets.

    The two log posteriors multiply over the bands, and so give sharp maps. The posterior itself adds over the bands,
    and so shows two talkers at once. Digital silence gives zeros, and leaves the running means as they are.
    """
    s = state[0]
    for t in range(len(hops)):
        hop = hops[t]
        bands = inputs[t].per_band
        per_hop = inputs[t].per_hop
        evidence = inputs[t].evidence
        if not hop.has_signal:
            for k in range(PER_BAND):
                store(bands, k, 0.0)
            for k in range(PER_HOP):
                per_hop[k] = 0.0
            for d in range(len(evidence)):
                for kind in range(KINDS):
                    store(evidence, (d, kind), 0.0)
            per_hop[DIGITAL_SILENCE] = 2.0
            continue
        s.hops += 1
        alpha = max(1 / s.hops, _MEAN_ALPHA)
        per_hop[HOP_LEVEL] = _level_features(s, hop, alpha, bands)
        per_hop[WARM_UP] = 0.5 * np.log(alpha / _MEAN_ALPHA)
        per_hop[DIGITAL_SILENCE] = 0.0
        store(bands, HARMONICITY, _bounded(1.5 * pitch.compute_features(s.pitch, hop.audio, alpha, per_hop[PITCH:])))
        distance = mahalanobis.log_distance(s.mahalanobis, hop.spectrum, hop.power, alpha, s.hops > 10)
        store(bands, MAHALANOBIS, _bounded(0.7 * distance))
        store(bands, ONSET_STRENGTH, _bounded(0.8 * load(hop.onset_strength, 0)))
        store(bands, COHERENCE, -0.7 * log(maximum(1.01 - coherence(cues[t, FRAME_CUES]), 0.01)) - 1.2)
        _direction_features(s, posteriors[t, FRAME_CUES], posteriors[t, ONSET_CUES], alpha, bands, evidence)


def by_name(inputs: Records) -> dict[str, Floats]:
    """Cut some hops' `inputs` into each feature's values."""
    return (
        HOP_FEATURES.split(inputs["per_hop"], 1)
        | BAND_FEATURES.split(inputs["per_band"], 1)
        | EVIDENCE_FEATURES.split(inputs["evidence"], 2)
    )
