"""Fitting what nominal positions miss about a device, from recordings of speech at known directions.

The engine measures the path difference of many pairs in each recording. Each microphone then gets a correction of its
path: a Fourier series in the azimuth, after one scale for the whole array. The series' constant is the microphone's
skew, its first harmonic an error in its position, and the others the detour around a body. Each term has a prior, so
a few recordings, or ones from a single side, change only what they can show.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rtloc.calibration.takes import Take
from rtloc.errors import RtlocError
from rtloc.frontend.microphones import with_microphones
from rtloc.geometry.microphones import MAX_SPACING, Microphones
from rtloc.geometry.pair_networks import SPANS
from rtloc.geometry.pairs import bare_pair, choose_pairs
from rtloc.grid import CIRCLE_AZIMUTHS, Floats, frontal, wrap
from rtloc.localization.advice import ConditionLog
from rtloc.localization.localizer import locate
from rtloc.model.model import Model
from rtloc.progress import Report, quiet

_LEAST_DIRECTIONS = 2
_LEAST_TALK_HOPS = 50
_PARTNERS = 3  # each microphone is measured against its farthest partners
_WORST_ERROR = 25.0  # degrees by which a fitted model may miss one of its own recordings

# Standard deviations of the priors, and of a measurement.
_SCALE = 0.4
_SKEW_METRES = 0.01
_HARMONICS = (0.06, 0.04, 0.015)  # as shares of the array's size
_MEASUREMENT = 0.012  # as a share of the network's span
_REWEIGHTINGS = 10


class Errors(NamedTuple):
    """The degrees by which each take is missed, from the nominal positions and after the fit."""

    before: Floats
    after: Floats


def _expected(microphones: Microphones, take: Take) -> float:
    """A line hears a talker behind it at the mirror image in front."""
    facing = microphones.line_facing
    return take.azimuth if facing is None else float(frontal(take.azimuth - facing)) + facing


def _error(model: Model, microphones: Microphones, take: Take) -> float:
    estimates = locate(take.audio, take.sample_rate, model, microphones=microphones.alone())
    conditions = ConditionLog(microphones.channels)
    conditions.add(estimates)
    if faults := [line for name, line in conditions.lasting.items() if name != "mismatch"]:
        raise RtlocError(f"{take.name} cannot be used: {faults[0]}")
    if estimates.active.sum() < _LEAST_TALK_HOPS:
        raise RtlocError(f"{take.name} has under half a second of speech. Record a sentence or two")
    return float(np.abs(wrap(estimates.overall_azimuth - _expected(microphones, take))))


def _gains(takes: Sequence[Take]) -> Floats:
    levels = np.mean([np.log(np.nan_to_num(take.audio).std(axis=0)) for take in takes], axis=0)
    return np.exp(levels.mean() - levels)


def _pairs_to_measure(microphones: Microphones) -> list[tuple[int, int]]:
    farthest = np.argsort(-microphones.distances * microphones.usable, axis=1, kind="stable")[:, :_PARTNERS]
    pairs = {(min(m, n), max(m, n)) for m, row in enumerate(farthest.tolist()) for n in row if microphones.usable[m, n]}
    return sorted(pairs | {(pair.first, pair.second) for pair in choose_pairs(microphones)})


def _terms(microphones: Microphones, azimuths: Floats) -> Floats:
    """Return (microphones, azimuths, terms) the correction that each term gives at its prior's standard deviation."""
    angles = np.radians(azimuths)
    size = min(microphones.distances.max(), MAX_SPACING)
    series = [np.full(len(angles), _SKEW_METRES)]
    for order, share in enumerate(_HARMONICS, 1):
        series += [share * size * np.cos(order * angles), share * size * np.sin(order * angles)]
    own = np.einsum("mn,ta->mant", np.eye(len(microphones)), series).reshape(len(microphones), len(angles), -1)
    return np.concatenate([_SCALE * microphones.leads(azimuths)[..., None], own], axis=2)


def _solve(terms: Floats, residuals: Floats) -> Floats:
    """Find the most probable weights of the terms, with Cauchy's loss, so that a stray measurement counts little."""
    trust = np.full(len(residuals), 0.1)
    for _ in range(_REWEIGHTINGS):
        weights = np.linalg.solve((terms.T * trust) @ terms + np.eye(terms.shape[1]), terms.T @ (trust * residuals))
        trust = 1 / (1 + np.square((residuals - terms @ weights) / 3))
    return weights


def _fit(model: Model, nominal: Microphones, latest: Microphones, takes: Sequence[Take], report: Report) -> Floats:
    """Measure the pairs with the networks that the `latest` fit would use, and return new corrections."""
    assert latest.gains is not None
    azimuths = np.array([_expected(nominal, take) for take in takes])
    leads, terms = nominal.leads(azimuths), _terms(nominal, azimuths)
    pairs = _pairs_to_measure(nominal)
    rows, residuals = [], []
    for done, (first, second) in enumerate(pairs, 1):
        unfitted = 1.8 * nominal.distances[first, second] + 0.025  # a wide span, which any body and skew fit in
        span = unfitted if latest.corrections is None else SPANS[bare_pair(latest, first, second).network]
        span = min(span, MAX_SPACING)
        for number, take in enumerate(takes):
            audio = take.audio[:, [first, second]] * latest.gains[[first, second]]
            angle = locate(audio, take.sample_rate, model, microphones=span, check_channels=False).overall_azimuth
            residual = span * np.sin(np.radians(angle)) - (leads[first, number] - leads[second, number])
            rows.append((terms[first, number] - terms[second, number]) / (_MEASUREMENT * span))
            residuals.append(residual / (_MEASUREMENT * span))
        report("Measuring the delays", done, len(pairs))
    return _terms(nominal, CIRCLE_AZIMUTHS) @ _solve(np.array(rows), np.array(residuals))


def calibrate_microphones(
    model: Model, nominal: Microphones, takes: Sequence[Take], report: Report = quiet
) -> tuple[Model, Errors]:
    """Return the model with these microphones fitted to the takes. No network is trained."""
    if nominal.behind_the_ear:
        raise RtlocError("behind-the-ear has its own networks, and cannot be calibrated from recordings")
    if len({round(_expected(nominal, take)) % 360 for take in takes}) < _LEAST_DIRECTIONS:
        raise RtlocError("the recordings need at least two different directions. Eight around the device are best")
    before = np.array([_error(model, nominal, take) for take in takes])
    fitted = replace(nominal, gains=_gains(takes))
    for _ in range(2):
        fitted = replace(fitted, corrections=_fit(model, nominal, fitted, takes, report))
    after = np.array([_error(model, fitted, take) for take in takes])
    if not after.max() <= _WORST_ERROR:
        worst = takes[int(after.argmax())]
        raise RtlocError(
            f"{worst.name} does not sound as if it came from {worst.azimuth:g} degrees, even after the fit. Check its "
            "direction (positive is left), and the order of the microphones' positions"
        )
    made = {"microphones": nominal.name, "azimuths": [take.azimuth for take in takes]}
    calibrated = with_microphones(model.as_base(), fitted)
    return calibrated.updated(training={"calibration": made}), Errors(before, after)
