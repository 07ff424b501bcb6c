"""The paper's combination stage, made causal (Örnolfsson et al. 2021, Eq. 3 to 5)."""

from typing import Any

import numpy as np

from rtloc.dsp.checks.conditions import gives_direction
from rtloc.grid import BANDS, FRAME_CUES, MAX_TALKERS, Floats, Records
from rtloc.jit.compile import kernel, record, subkernel
from rtloc.jit.simd import Vector, load, log, reduce_sum, store
from rtloc.localization.directions import index_of, mass, peak, refine, softmax
from rtloc.localization.result import DECISION, calibrated, complete

POSTERIOR_ALPHA = 0.025  # per hop, so that the posterior spans 0.4 s
PAUSE_ALPHA = 0.2  # used while nobody talks, so that a new talker does not start from the last talker's direction
EVIDENCE_ALPHA = 0.05
FLAT = 1e-4  # a constant that is added to the support of every direction
_FLOOR = 1e-7


def state_layout(directions: int) -> np.dtype[Any]:
    """Lay out one stream's state, on the half circle or the whole circle."""
    return record(
        in_range=(BANDS,),  # 0 for a band above the input's bandwidth
        weights=(BANDS,),
        support=(directions,),  # the running mean of each hop's product, less its flat part
        beta=np.float64,
        evidence=np.float64,
        **DECISION,
        hops=np.int64,
        active=np.bool_,
    )


@subkernel
def _ratio_mask(target: Vector, masker: Vector) -> Vector:
    """Compute TMR / (TMR + 1) of Eq. 4 and 5, where TMR is the target-to-masker ratio of the powers."""
    return target * target / (target * target + masker * masker + 1e-30)


@kernel
def compute_ratio_masks(target: Floats, masker: Floats, out: Floats) -> None:
    """Write the target's share of each band's power. All arrays are (hops, bands), summed over the ears."""
    for t in range(len(out)):
        store(out, t, _ratio_mask(load(target, t), load(masker, t)))


@kernel
def online_ratio_masks(hops: Records, out: Floats) -> None:
    """Write the ratio masks (hops, bands) from the target and the masker of the front end's online NMF."""
    for t in range(len(hops)):
        store(out, t, _ratio_mask(load(hops[t].target, 0), load(hops[t].masker, 0)))


@kernel
def combine(state: Records, hops: Records, posteriors: Floats, masks: Floats, results: Records) -> None:
    """Weight each band by its ratio mask to the power of beta, multiply the bands' posteriors, and smooth over time.

    Small weights make a hop's product nearly flat. The product's minimum is subtracted before smoothing, so such hops
    add nothing to the posterior. A hop's evidence is the product's maximum minus its minimum.
    """
    s = state[0]
    directions = len(s.support)
    for t in range(len(hops)):
        hop, out = hops[t], results[t]
        usable = gives_direction(hop.condition)
        has_vote = usable and hop.has_signal
        for band in range(BANDS):
            s.weights[band] = s.in_range[band] * has_vote * max(masks[t, band] ** np.float32(s.beta), np.float32(1e-20))
        weights = load(s.weights, 0)
        for d in range(directions):
            out.votes[d] = reduce_sum(weights * log(load(posteriors, (t, FRAME_CUES, d)) + _FLOOR))
        softmax(out.votes)

        s.hops += has_vote
        alpha = max(POSTERIOR_ALPHA if s.active else PAUSE_ALPHA, 1 / (s.hops + 4))
        lowest = 1.0
        highest = 0.0
        total = 0.0
        for d in range(directions):
            lowest, highest = min(lowest, out.votes[d]), max(highest, out.votes[d])
        for d in range(directions):
            s.support[d] += (out.votes[d] - lowest + 1e-20 - s.support[d]) * alpha
            total += s.support[d] + FLAT
            out.votes[d] *= has_vote
        for d in range(directions):
            out.posterior[d] = (s.support[d] + FLAT) / total
        s.evidence += (highest - lowest + 1e-20 - s.evidence) * EVIDENCE_ALPHA

        out.confidence = 0.0
        s.active = out.active = usable and s.evidence > max(s.activity_floor, 1e-6)
        if out.active:
            s.azimuth = refine(s.support, peak(s.support, 0, directions - 1))
        if usable and not np.isnan(s.azimuth):
            out.confidence = calibrated(s, mass(out.posterior, index_of(s.azimuth, directions)), 0.0)
        out.azimuth = s.azimuth
        for k in range(MAX_TALKERS):
            out.talkers[k] = s.azimuth if out.active and k == 0 else np.nan
        complete(hop, out)
