"""Calibrating a device from recordings. The devices are spheres, whose delays are not those of free field."""

import json
import re

import numpy as np
import pytest
import sofar
import soundfile

from rtloc import Localizer, Model, RtlocError, locate, separate
from rtloc.grid import wrap
from rtloc.scenes.heads import Head
from rtloc.scenes.rooms import convolve
from scripts.support.helpers import RATE, assert_refused, ring, run, sentence

AROUND = [0, 45, 90, 135, 180, -135, -90, -45]
BETWEEN = [20, 110, 160, -155, -70]
BALL = Head.sphere(0.032, (180, -90, 0, 90))  # as the microphones of respeaker-usb


def response(azimuth):
    """The first microphone is a sample late, and the gains are unequal."""
    impulse = BALL.at(azimuth) * np.array([[1], [2], [0.7], [1]], np.float32)
    return np.vstack([np.roll(impulse[0], 1), impulse[1:]])


def recorded(impulse, number=0):
    audio = convolve(sentence(number), impulse).T
    return (0.3 * audio + np.random.default_rng(0).normal(0, 2e-4, audio.shape)).astype(np.float32)


def device(azimuth, number=0):
    return np.pad(recorded(response(azimuth), number), ((0, 0), (1, 1)))


def recordings(folder, takes):
    arguments = []
    for direction, audio in takes.items():
        soundfile.write(folder / f"{direction}.wav", audio, RATE)
        arguments += ["--recording", f"{direction}={folder / f'{direction}.wav'}"]
    return arguments


def errors(make, azimuths, **options):
    return np.abs(wrap([locate(make(each, 1), RATE, **options).overall_azimuth - each for each in azimuths]))


def test_eight_recordings_fix_skew_gains_and_a_body(tmp_path):
    arguments = recordings(tmp_path, {azimuth: device(azimuth) for azimuth in AROUND})
    result = run("calibrate", *arguments, "--microphones", "respeaker-usb", "--output", tmp_path / "mine")
    assert result.returncode == 0, result.stderr
    assert errors(device, BETWEEN, microphones="respeaker-usb").max() > 15
    assert errors(device, BETWEEN, model=tmp_path / "mine").max() < 4
    assert errors(device, [20], model=tmp_path / "mine", microphones="respeaker-usb").max() < 4
    assert {path.name for path in (tmp_path / "mine").iterdir()} == {"manifest.json", "arrays.npz"}
    summary = run("locate", tmp_path / "90.wav", "--model", tmp_path / "mine").stdout
    assert int(re.search(r"talker 1 at (\S+)° \(left\)", summary)[1]) == pytest.approx(90, abs=2)
    with pytest.raises(RtlocError, match="calibrated for other microphones"):
        Localizer(model=tmp_path / "mine", microphones=0.058)
    with pytest.raises(RtlocError, match="Use a model for two ears here"):
        separate(np.zeros((RATE, 2)), RATE, model=tmp_path / "mine")


def test_two_microphones_on_a_large_head_need_no_positions(tmp_path):
    head = Head.sphere(0.12)

    def ears(azimuth, number=0):
        return recorded(head.at(azimuth), number)

    takes = {"left": ears(90), "40": ears(40), "ahead": ears(2.5), "-40": ears(-40), "right": ears(-90)}
    assert run("calibrate", *recordings(tmp_path, takes), "--output", tmp_path / "mine").returncode == 0
    assert errors(ears, [60, -25]).max() > 12
    assert errors(ears, [60, -25], model=tmp_path / "mine").max() <= 5.5


def test_live_guides_through_the_directions_of_a_line(tmp_path):
    head = Head.sphere(0.05)
    parts = [np.resize(recorded(head.at(azimuth + 2.5)), (8 * RATE, 2)) for azimuth in (-90, -45, 0, 45, 85)]
    soundfile.write(tmp_path / "walk.wav", np.concatenate(parts), RATE)
    result = run("calibrate", "--live", "--input", tmp_path / "walk.wav", "--output", tmp_path / "mine")
    assert result.stderr.count("speak now") == 5 and "from -45° (right)" in result.stderr
    assert locate(recorded(head.at(25), 1), RATE, tmp_path / "mine").overall_azimuth == pytest.approx(25, abs=5)


def write_array_sofa(path):
    azimuths = np.arange(0, 360, 15)
    sofa = sofar.Sofa("GeneralFIR")
    sofa.Data_IR = np.array([response(azimuth) for azimuth in azimuths], float)
    sofa.Data_SamplingRate = RATE
    sofa.Data_Delay = np.zeros((1, 4))
    sofa.ReceiverPosition = np.pad(np.roll(ring(4, 0.064), 2, axis=0), ((0, 0), (0, 1)))
    sofa.SourcePosition = np.array([[azimuth, 15, 1.5] for azimuth in azimuths], float)
    sofar.write_sofa(str(path), sofa)
    return path


def test_a_sofa_file_of_four_receivers_is_calibrated_and_evaluated(tmp_path):
    path = write_array_sofa(tmp_path / "ball.sofa")
    assert run("calibrate", path, "--output", tmp_path / "mine").returncode == 0
    soundfile.write(tmp_path / "speech.wav", sentence(), RATE)
    soundfile.write(tmp_path / "noise.wav", np.random.default_rng(0).normal(0, 0.1, RATE), RATE)
    common = ["evaluate", "--measure", "array", "--rooms", path, "--scenes", 12, "--ratio", 10, "--workers", 1]
    common += ["--speech", tmp_path / "speech.wav", "--maskers", tmp_path / "noise.wav"]
    scores = []
    for name, model in (("before", "default"), ("after", tmp_path / "mine")):
        assert run(*common, "--model", model, "--output", tmp_path / name).returncode == 0
        rows = [json.loads(line) for line in (tmp_path / name / "journal.jsonl").read_text().splitlines()]
        scores.append(sum(abs(wrap(row["tracker"] - row["azimuth"])) <= 10 for row in rows))
    assert scores[0] < 10 and scores[1] == 12


def test_a_spheres_radius_trains_a_network_for_it(tmp_path):
    pytest.importorskip("torch")
    assert run("calibrate", "--radius", 0.12, "--output", tmp_path / "mine", "--effort", 0.1).returncode == 0
    audio = recorded(Head.sphere(0.12).at(60))
    assert abs(locate(audio, RATE).overall_azimuth - 60) > 8
    assert locate(audio, RATE, Model.load(tmp_path / "mine")).overall_azimuth == pytest.approx(60, abs=4)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda takes: {0: takes[0]}, "two different directions"),
        (lambda takes: takes | {45: device(-135)}, "45.wav does not sound as if it came from 45"),
        (lambda takes: takes | {45: 0 * takes[0]}, "45.wav"),
        (lambda takes: takes | {45: takes[45] * [1, 1, -1, 1, 1, 1]}, "channel 3 is inverted"),
        (lambda takes: {"north": takes[0]}, "not DIRECTION=FILE"),
    ],
)
def test_recordings_that_cannot_be_right_leave_no_model(tmp_path, change, words):
    arguments = recordings(tmp_path, change({azimuth: device(azimuth) for azimuth in AROUND}))
    result = run("calibrate", *arguments, "--microphones", "respeaker-usb", "--output", tmp_path / "mine")
    assert_refused(result, words)
    assert not (tmp_path / "mine").exists()


def test_a_radius_in_centimetres_is_refused(tmp_path):
    assert_refused(run("calibrate", "--radius", 12, "--output", tmp_path / "mine"), "Give metres")
