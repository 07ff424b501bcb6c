"""The Meeting scenes and their diarization error."""

import numpy as np
import pytest
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

from rtloc.evaluation.meetings import COLLAR_SECONDS, diarization_errors
from rtloc.localization.turns import Turn
from scripts.support.helpers import read_csv, run


def random_turns(talkers, rng):
    edges = np.sort([rng.choice(3000, 8, replace=False) for _ in range(talkers)]).reshape(talkers, -1, 2) / 100
    return [Turn(talker, start, end, 0, 1) for talker, spans in enumerate(edges, 1) for start, end in spans]


def annotation_of(turns):
    annotation = Annotation()
    for turn in turns:
        annotation[Segment(turn.start, turn.end), turn.talker] = str(turn.talker)
    return annotation


@pytest.mark.parametrize(("true_count", "found_count"), [(2, 2), (3, 5), (4, 1)])
def test_diarization_error_is_that_of_pyannote(true_count, found_count):
    rng = np.random.default_rng(true_count)
    true, found = random_turns(true_count, rng), random_turns(found_count, rng)
    talking = np.zeros((true_count, 3000), bool)
    for turn in true:
        talking[turn.talker - 1, round(100 * turn.start) : round(100 * turn.end)] = True
    metric = DiarizationErrorRate(collar=2 * COLLAR_SECONDS)  # its collar is that of both sides together
    expected = metric(annotation_of(true), annotation_of(found), uem=Timeline([Segment(0, 30)]), detailed=True)
    names = {"missed": "missed detection", "false_alarm": "false alarm", "confused": "confusion", "talk": "total"}
    errors, _ = diarization_errors(talking, found)
    assert {name: errors[name] / 100 for name in names} == pytest.approx({n: expected[key] for n, key in names.items()})


def test_command_scores_still_and_turning_meetings(own_data, tmp_path):
    options = ["--measure", "meetings", "--scenes", 3, "--workers", 1]
    result = run("evaluate", "--data", own_data, "--output", tmp_path / "run", *options)
    assert result.returncode == 0, result.stderr
    values = {row["measure"]: float(row["value"]) for row in read_csv(tmp_path / "run" / "summary.csv")}
    for trial, seems_to_turn in (("still", 0), ("looking round the seats", 100)):
        assert values[f"{trial}: diarization error (%)"] < 10
        assert values[f"{trial}: given no yaw, the head seems to turn (%)"] == seems_to_turn
