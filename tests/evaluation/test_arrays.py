"""`rtloc evaluate` on arrays and on a turning head."""

import numpy as np
import pytest

from rtloc.evaluation import Workers, evaluate_array
from rtloc.evaluation.turning import _extra_tracks
from rtloc.geometry.microphones import Microphones
from rtloc.scenes.arrays import ArrayRooms
from rtloc.scenes.protocol import MADE_MASKERS, Protocol, sounds_in
from scripts.support.helpers import assert_refused, read_csv, ring, run


def test_array_scenes_go_round_the_circle_and_are_scored_across_the_wrap(own_data, tmp_path):
    microphones = Microphones.from_positions(ring(4, 0.064))
    rooms = {"rooms": ArrayRooms(microphones)}
    protocol = Protocol(sounds_in(own_data / "speech" / "test"), MADE_MASKERS, rooms, [15])
    truth = {protocol.scene(n).audio.tobytes(): protocol.scene(n).azimuth for n in range(6)}
    localizers = {"12 off": lambda audio, _: truth[audio.tobytes()] + 372, "no answer": lambda *_: np.nan}
    summary = evaluate_array(protocol, tmp_path / "run", microphones, 6, localizers=localizers, workers=Workers(1))
    scores = {row["system"]: (row["within_10"], row["within_15"]) for row in summary if row["group"] == "all"}
    assert scores == {"tracker": (100, 100), "12 off": (0, 100), "no answer": (0, 0)}
    assert max(map(abs, truth.values())) > 100


def test_command_scores_a_known_device_with_raised_talkers(own_data, tmp_path):
    options = ["--microphones", "respeaker-usb", "--elevation", 45, "--ratio", 15, "--scenes", 4, "--workers", 1]
    result = run("evaluate", "--measure", "array", "--data", own_data, "--output", tmp_path / "run", *options)
    assert result.returncode == 0, result.stderr
    assert float(read_csv(tmp_path / "run" / "summary.csv")[0]["within_15"]) == 100


def test_yaw_removes_the_extra_tracks_of_a_turning_head(own_data, tmp_path):
    options = ["--scenes", 4, "--workers", 1]
    result = run("evaluate", "--measure", "turning", "--data", own_data, "--output", tmp_path / "run", *options)
    assert result.returncode == 0, result.stderr
    scores = {row["measure"]: float(row["value"]) for row in read_csv(tmp_path / "run" / "summary.csv")}
    assert scores["exact yaw: within 10 degrees (%)"] > 85
    assert scores["exact yaw: an extra track (%)"] < scores["no yaw, folded to the front: an extra track (%)"] / 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--measure", "array"], "--rooms FILE.sofa"),
        (["--measure", "array", "--microphones", "behind-the-ear"], "bare --microphones"),
        (["--microphones", "0.1"], "measures: array, recordings"),
        (["--measure", "turning", "--ratio", "0"], "takes no --ratio"),
    ],
)
def test_options_of_another_measure_are_refused(own_data, tmp_path, arguments, words):
    assert_refused(run("evaluate", "--data", own_data, "--output", tmp_path / "run", *arguments), words)


def test_extra_tracks_are_all_but_the_nearest_to_the_talker():
    talkers = np.array([[np.nan, 170, np.nan], [20, -175, np.nan], [np.nan] * 3, [0, 90, 179]])
    extra = _extra_tracks(talkers, np.full(4, 178.0))
    np.testing.assert_array_equal(extra, [[np.nan, np.nan], [20, np.nan], [np.nan, np.nan], [90, 0]])
