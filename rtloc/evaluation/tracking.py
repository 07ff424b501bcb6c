"""Measures of a method hop by hop: turns, movement, two talkers, activity, confidence, and long streams."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rtloc.evaluation.measures import Columns, Measure, System, ratio_of, run_measures
from rtloc.evaluation.runner import Row, Workers
from rtloc.evaluation.trials import CONFIDENCE_BINS, SETTLED, Trials
from rtloc.grid import HOP, HOPS_PER_SECOND, RATE, grid_error
from rtloc.localization.localizer import Localizer
from rtloc.model.model import ModelLike
from rtloc.scenes.protocol import MaskerKind, Protocol, describe_sounds

_KINDS = ("one", "turn", "moving", "two", "nobody", "unheard", "starts", "unequal")


def _reached(percentile: float) -> Callable[[Columns], float]:
    return lambda columns: float(np.percentile(columns["reached_ms"], percentile, method="higher"))


def _calibration_error(columns: Columns) -> float:
    gaps = sum(abs(columns[f"overconfidence_{index}"].sum()) for index in range(CONFIDENCE_BINS))
    return gaps / max(columns["right"].sum() + columns["wrong"].sum(), 1)


MEASURES: Sequence[Measure] = [
    ("new talker reached, median (ms)", "turn", _reached(50)),
    ("new talker reached, 90th percentile (ms)", "turn", _reached(90)),
    ("within 5 degrees after a talker's first 0.5 s (%)", "turn", ratio_of("settled_right", "settled")),
    ("first active hop of a turn over 20 degrees off (%)", "starts", ratio_of("starts_wrong", "starts")),
    ("from a turn's first word to that hop, mean (ms)", "starts", ratio_of("starts_ms", "starts", 1)),
    ("moving talker within 10 degrees (% of active)", "moving", ratio_of("alone_close", "alone")),
    ("the same with a masker at 0 dB", "moving", ratio_of("masked_close", "masked")),
    ("masker alone called a talker (%)", "nobody", ratio_of("nobody_active", "nobody")),
    ("left-out masker alone called a talker (%)", "unheard", ratio_of("nobody_active", "nobody")),
    ("talker at 0 dB or more is active (%)", "one", ratio_of("talking_active", "talking")),
    ("expected calibration error", "one", _calibration_error),
    ("mean confidence when right", "one", ratio_of("right_confidence", "right", 1)),
    ("mean confidence when wrong", "one", ratio_of("wrong_confidence", "wrong", 1)),
    ("lone talker has a second track (%)", "one", ratio_of("lone_second", "lone")),
    ("condition is not ok (%)", "one", ratio_of("faulted", "lone")),
    ("two talkers: both tracked (%)", "two", ratio_of("two_both", "two")),
    ("two talkers: main is one of them (%)", "two", ratio_of("two_main", "two")),
    ("two talkers: main changes a second", "two", ratio_of("two_switches", "two", HOPS_PER_SECOND)),
    ("one ahead, one aside and 5 dB weaker: both tracked (%)", "unequal", ratio_of("two_both", "two")),
]


@dataclass(frozen=True)
class _Job:
    trials: Trials
    unheard: Mapping[str, MaskerKind]

    def __call__(self, number: int) -> Row:
        count, kind = divmod(number, len(_KINDS))
        if _KINDS[kind] != "unheard":
            row = getattr(self.trials, _KINDS[kind])(count)
        elif self.unheard:
            row = replace(self.trials, protocol=replace(self.trials.protocol, maskers=self.unheard)).nobody(count)
        else:
            row = {}
        plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in row.items()}
        return {"trial": _KINDS[kind] if row else "none"} | plain


def evaluate_tracking(
    protocol: Protocol,
    output: str | os.PathLike[str],
    scenes: int = 3360,
    model: ModelLike = None,
    method: str = "tracker",
    unheard: Mapping[str, MaskerKind] | None = None,
    workers: Workers | None = None,
) -> list[Row]:
    """Run eight kinds of trial in turn; return the rows of summary.csv. `unheard` are maskers left out of training."""
    system = System.load(model, method)
    unheard = unheard or {}
    trials = Trials(protocol, system.locate)
    sounds = {kind: describe_sounds(source) for kind, source in unheard.items()}
    identity = system.identity("tracking") | {"unheard": sounds}
    return run_measures(_Job(trials, unheard), protocol.identity | identity, MEASURES, scenes, output, workers)


@dataclass(frozen=True)
class _Stream:
    protocol: Protocol
    system: System
    minutes: int

    def __call__(self, number: int) -> Row:
        localizer = Localizer(RATE, self.system.model, self.system.method, check_channels=False)
        row: Row = {"trial": "stream"}
        for minute in range(self.minutes):
            # The last minute repeats the first, so that only the stream's age differs.
            last = minute == self.minutes - 1
            rng = np.random.default_rng([self.protocol.seed, 5, number, 0 if last else minute])
            right: list[bool] = []
            frames = 0
            while frames < 60 * RATE:
                scene = self.protocol.scene(int(rng.integers(10**9)))
                audio = scene.audio[: min(len(scene.audio) // HOP * HOP, 60 * RATE - frames)]
                right += (grid_error(localizer.process(audio).azimuth[SETTLED:], scene.azimuth) <= 5).tolist()
                frames += len(audio)
            if minute == 0 or last:
                end = "last" if last else "first"
                row |= {end: len(right), f"{end}_right": sum(right)}
        return row


def evaluate_endurance(
    protocol: Protocol,
    output: str | os.PathLike[str],
    scenes: int = 2,
    model: ModelLike = None,
    method: str = "tracker",
    minutes: int = 60,
    workers: Workers | None = None,
) -> list[Row]:
    """Play the protocol's scenes back to back in long streams, and return the rows of summary.csv.

    `scenes` is the number of streams. Each stream starts and ends with the same minute, and both are scored.
    """
    job = _Stream(protocol, System.load(model, method), max(minutes, 2))
    identity = job.system.identity("endurance") | {"minutes": job.minutes}
    ends = [
        (f"{end} minute within 5 degrees (%)", "stream", ratio_of(f"{end}_right", end)) for end in ("first", "last")
    ]
    return run_measures(job, protocol.identity | identity, ends, scenes, output, workers)
