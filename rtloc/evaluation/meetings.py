"""Who spoke when: the diarization error and the count of talkers, in meetings around a still and a turning head."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, optimize

from rtloc.evaluation.measures import Measure, System, ratio_of, run_measures, statistic
from rtloc.evaluation.runner import Row, Workers
from rtloc.grid import HOPS_PER_SECOND, wrap
from rtloc.io.digest import digest
from rtloc.localization.turns import Turn, TurnFinder
from rtloc.model.model import ModelLike
from rtloc.scenes.heads import Head
from rtloc.scenes.meetings import Meeting, draw_meeting, draw_turning_meeting
from rtloc.scenes.protocol import Protocol, room_at

COLLAR_SECONDS = 0.25  # to each side of a true turn's start and end, as NIST defines it. It is not scored
_COUNTS = (2, 3, 4, 5)
_TRIALS = {"still": 0, "looking round the seats": 60, "turning any way": np.inf}  # how far the head turns, in degrees


def diarization_errors(talking: np.ndarray, turns: Sequence[Turn]) -> tuple[Row, dict[int, int]]:
    """Count the hops of each kind of error against `talking` (talkers, hops), and the hops of talk that are scored.

    Overlapping talk is scored too. The second result gives the true talker that each number is matched with.
    """
    found = np.zeros((max((turn.talker for turn in turns), default=0), talking.shape[1]), bool)
    for turn in turns:
        found[turn.talker - 1, round(turn.start * HOPS_PER_SECOND) : round(turn.end * HOPS_PER_SECOND)] = True
    edges = np.diff(talking, prepend=False, append=False).any(axis=0)
    scored = ~ndimage.maximum_filter1d(edges, 2 * round(COLLAR_SECONDS * HOPS_PER_SECOND), origin=-1)[:-1]
    true, found = talking[:, scored].astype(int), found[:, scored].astype(int)
    shared = true @ found.T
    rows, columns = optimize.linear_sum_assignment(shared, maximize=True)
    surplus = found.sum(axis=0) - true.sum(axis=0)
    errors = {
        "missed": np.maximum(-surplus, 0).sum(),
        "false_alarm": np.maximum(surplus, 0).sum(),
        "confused": np.minimum(found.sum(axis=0), true.sum(axis=0)).sum() - shared[rows, columns].sum(),
    }
    counts = errors | {"error": sum(errors.values()), "talk": true.sum()}
    return {name: int(count) for name, count in counts.items()}, dict(zip(columns + 1, rows, strict=True))


@dataclass(frozen=True)
class _Job:
    protocol: Protocol
    heads: Sequence[Head]
    system: System

    def meeting(self, number: int) -> tuple[str, str, Meeting]:
        """Return a scene's trial, the name of its room, and the scene."""
        rest, kind = divmod(number, len(_TRIALS))
        rounds, which = divmod(rest, len(_COUNTS))
        trial, widest = [*_TRIALS.items()][kind]
        speech, places = self.protocol.speech, self.protocol.places
        rng = np.random.default_rng([self.protocol.seed, 19, number])
        if widest:
            head = self.heads[int(rng.integers(len(self.heads)))]
            return trial, head.name, draw_turning_meeting(head, speech, _COUNTS[which], widest, rng)
        name = [*places][rounds % len(places)]
        return trial, name, draw_meeting(room_at(places[name], rng), speech, _COUNTS[which], rng)

    def __call__(self, number: int) -> Row:
        trial, room, meeting = self.meeting(number)
        audio = meeting.audio
        estimates = self.system.locate(audio, meeting.yaw)
        finder = TurnFinder()
        turns = finder.add(estimates.records) + finder.finish()
        errors, talker_of = diarization_errors(meeting.talking, turns)
        matched = [turn for turn in turns if turn.talker in talker_of]
        misses = [abs(wrap(turn.bearing - meeting.bearings[talker_of[turn.talker]])) for turn in matched]
        if meeting.yaw:
            finder = TurnFinder()
            finder.add(self.system.locate(audio).records)
        return errors | {
            "trial": trial,
            "room": room,
            "talkers": len(meeting.bearings),
            "is_counted_right": int(len({turn.talker for turn in turns}) == len(meeting.bearings)),
            "turns": len(turns),
            "close_turns": int(np.count_nonzero(np.less_equal(misses, 10))),
            "seems_to_turn": int(finder.seems_to_turn),
        }


def _percent(values: np.ndarray) -> float:
    return 100 * float(np.mean(values))


def evaluate_meetings(
    protocol: Protocol,
    heads: Sequence[Head],
    output: str | os.PathLike[str],
    scenes: int = 180,
    model: ModelLike = None,
    method: str = "tracker",
    workers: Workers | None = None,
) -> list[Row]:
    """Score the turns of meetings in the protocol's rooms, and around `heads` that turn. Returns summary.csv's rows."""
    job = _Job(protocol, heads, System.load(model, method))
    functions = {
        "diarization error (%)": ratio_of("error", "talk"),
        "missed talk (%)": ratio_of("missed", "talk"),
        "false alarms (%)": ratio_of("false_alarm", "talk"),
        "confused talkers (%)": ratio_of("confused", "talk"),
        "the right count of talkers (%)": statistic(_percent, "is_counted_right"),
        "turns within 10 degrees (%)": ratio_of("close_turns", "turns"),
        "given no yaw, the head seems to turn (%)": statistic(_percent, "seems_to_turn"),
    }
    measures: list[Measure] = [
        (f"{trial}: {title}", trial, function) for trial in _TRIALS for title, function in functions.items()
    ]
    identity = job.system.identity("meetings") | {"heads": digest(*(head.impulses.tobytes() for head in heads))}
    return run_measures(job, protocol.identity | identity, measures, scenes, output, workers)
