"""Fitting a method's activity floor and the calibration of its confidence, on validation scenes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from rtloc.frontend.frontend import evidence_of
from rtloc.grid import HOP, HOPS_PER_SECOND, STEP, Floats, frontal, grid_error, round_to_grid
from rtloc.localization.estimates import Estimates
from rtloc.localization.methods import new_combiner
from rtloc.model.model import Model
from rtloc.progress import Report
from rtloc.scenes import crowd
from rtloc.scenes.places import Places
from rtloc.scenes.protocol import Protocol
from rtloc.scenes.rooms import SimulatedRoom
from rtloc.scenes.turning import draw_turning_scene

_FIRST_SCENE_NUMBER = 100_000  # so that these scenes differ from those that tuned the weights
_BISECTIONS = 7
_UNCALIBRATED: dict[str, Any] = {
    "confidence_slope": 1.0,
    "confidence_offset": 0.0,
    "confidence_side": 0.0,
    "confidence_motion": 0.0,
}


class _FloorSearch(NamedTuple):
    """The range in which an activity floor is searched, and the share of clear speech that it must pass."""

    low: float
    high: float
    recall: float


_WEIGHTED_SEARCH = _FloorSearch(1e-5, 0.3, 0.95)
_TRACKER_SEARCH = _FloorSearch(0.3, 0.9, 0.97)  # a floor that just passes ordinary speech would miss whispers


class Case(NamedTuple):
    """A validation scene, with its truth at each hop."""

    audio: Floats
    azimuths: Floats
    clearly_talking: np.ndarray
    """The hops that should be active."""


def protocol_cases(protocol: Protocol, count: int) -> Iterator[Case]:
    """Yield scenes of one talker and one masker."""
    for number in range(count):
        scene = protocol.scene(_FIRST_SCENE_NUMBER + number)
        yield Case(scene.audio, np.full(len(scene.clearly_talking), scene.azimuth), scene.clearly_talking)


def real_life_cases(protocol: Protocol, places: Places | None, count: int) -> Iterator[Case]:
    """Yield `count` crowds, up to as many turning heads with no yaw, and half as many walks."""
    numbers = range(_FIRST_SCENE_NUMBER, _FIRST_SCENE_NUMBER + count)
    for number in numbers:
        scene, ratio, _ = crowd.crowd_scene(replace(protocol, ratios=crowd.RATIOS), number)
        mixture = (scene.talker + scene.crowd).T
        yield Case(mixture, np.full(len(scene.talking), scene.azimuth), scene.talking & (ratio >= 0))
        rng, kind, _, _, room = protocol.setting(number, stream=9)
        if isinstance(room, SimulatedRoom):
            turning = draw_turning_scene(room.head, protocol.speech, protocol.maskers[kind], rng)
            yield Case(turning.audio, frontal(turning.azimuths), np.zeros(len(turning.azimuths), bool))
    if places:
        for number, has_ambience in zip(numbers[1::2], cycle((True, False, True))):
            audio, ambience, truth, _ = places.scene(number)
            azimuths, is_speech = truth.at(np.arange(1, len(audio) // HOP + 1) / HOPS_PER_SECOND)
            yield Case(audio + ambience * has_ambience, azimuths, is_speech & (not has_ambience))


def fit_decisions(model: Model, method: str, cases: Iterable[Case], report: Report) -> Model:
    """Return the model with one method's activity floor and confidence fitted on these scenes."""
    evidence, azimuths, talking = zip(*((evidence_of(model, audio), *truth) for audio, *truth in cases), strict=True)
    count = len(evidence)
    settings = replace(model.settings[method], **_UNCALIBRATED)

    def run(among: Iterable[int], **changes: Any) -> Estimates:
        trial = model.updated(settings={method: replace(settings, **changes)})
        return Estimates.concatenate(Estimates(new_combiner(trial, method).combine(evidence[n])) for n in among)

    with_speech = [number for number in range(count) if talking[number].any()]
    low, high, least_recall = _TRACKER_SEARCH if method == "tracker" else _WEIGHTED_SEARCH
    for step in range(_BISECTIONS if with_speech else 0):
        middle = (low * high) ** 0.5
        active = run(with_speech, activity_floor=middle).active
        recall = active[np.concatenate([talking[number] for number in with_speech])].mean()
        low, high = (middle, high) if recall >= least_recall else (low, middle)
        report(f"Fitting the activity of {method}", step + 1, _BISECTIONS)
    settings = replace(settings, activity_floor=float(f"{low:.3g}"))

    def log_odds(estimates: Estimates) -> Floats:
        return special.logit(estimates.confidence[estimates.active].clip(1e-6, 1 - 1e-6))

    result = run(range(count))
    # The truth is rounded too. Otherwise a talker between two directions of the grid would be held to a tighter limit.
    truth = round_to_grid(np.concatenate(azimuths))
    right = (grid_error(result.azimuth, truth) <= STEP)[result.active]
    # Estimates do not hold the motion term. But with only its weight set, it is the log odds of their confidence.
    motion = log_odds(run(range(count), confidence_slope=0.0, confidence_motion=1.0))
    side = np.square(result.azimuth[result.active] / 90)
    terms = np.column_stack([log_odds(result), np.ones(len(right)), side, motion])
    unchanged = np.array([*_UNCALIBRATED.values()])

    def log_loss(weights: np.ndarray) -> float:
        misses = np.logaddexp(0, np.where(right, -1, 1) * (terms @ weights)).sum()
        return float((misses + np.square(weights - unchanged).sum()) / (len(right) + 1))

    weights = optimize.minimize(log_loss, unchanged, bounds=[(0.1, 5), *[(-5, 5)] * 3]).x.round(3).tolist()
    return model.updated(settings={method: replace(settings, **dict(zip(_UNCALIBRATED, weights, strict=True)))})
