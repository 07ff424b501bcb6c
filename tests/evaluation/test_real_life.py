"""`rtloc evaluate` on crowds, real places, kinds of voice and a folder of recordings."""

import shutil

import numpy as np
import pytest
import soundfile

from rtloc.evaluation import Places, ProtectedSounds, Voice, Workers, evaluate_aid_on_sounds, standard, standard_voices
from rtloc.scenes.heads import Head
from scripts.support.helpers import RATE, assert_refused, at_array, read_csv, ring, run, sentence, talker, write_sofa
from tests.aid.test_protected_sounds import WARNINGS


def scores(tmp_path, measure, *options):
    output = tmp_path / f"run-{len(list(tmp_path.iterdir()))}"
    result = run("evaluate", "--measure", measure, "--output", output, "--workers", 1, *options)
    assert result.returncode == 0, result.stderr
    return {row["measure"]: float(row["value"]) for row in read_csv(output / "summary.csv")}


def write_recording(path, audio, azimuths):
    """The truth starts once the tracker has settled, and gives each of the `azimuths` an equal share of 1.5 s."""
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, audio, RATE)
    truth = np.repeat(azimuths, 150 // len(azimuths))
    table = np.column_stack([1 + np.arange(len(truth)) / 100, truth, np.ones(len(truth))])
    np.savetxt(path.with_suffix(".tsv"), table, "%g", "\t", header="time_s\tazimuth\tspeech", comments="")


@pytest.fixture(scope="module")
def full_data(own_data, tmp_path_factory):
    """The small data folder, with ambience, voices and a recording."""
    root = shutil.copytree(own_data, tmp_path_factory.mktemp("full") / "data")
    write_recording(root / "recordings" / "walk.wav", talker(30), [30])
    noise = 0.1 * np.random.default_rng(0).standard_normal(4 * RATE)
    for folder, sound in (("ambience/val", noise), ("voices/val/children", sentence(1))):
        (root / folder).mkdir(parents=True)
        soundfile.write(root / folder / "one.wav", sound, RATE)
    return root


def test_recordings_are_scored_against_their_truth(tmp_path):
    write_recording(tmp_path / "own" / "talk.wav", talker(30), [32, 148, 41, 49, 70])  # 148 is 32, seen from behind
    soundfile.write(tmp_path / "own" / "no truth.wav", talker(-60), RATE)
    result = scores(tmp_path, "recordings", "--recordings", tmp_path / "own")
    names = "speech hops within 5 degrees (%)", "within 10 degrees (%)", "over 20 degrees off (%)"
    assert [result[name] for name in names] == pytest.approx([40, 60, 20], abs=2)


def test_recordings_of_an_array_are_scored_on_the_whole_circle(tmp_path):
    write_recording(tmp_path / "own" / "talk.wav", at_array(sentence(), 150, ring(4, 0.08)), [150, 30])
    np.savetxt(tmp_path / "ring.csv", ring(4, 0.08), "%.4f", ",")
    result = scores(tmp_path, "recordings", "--recordings", tmp_path / "own", "--microphones", tmp_path / "ring.csv")
    assert result["within 10 degrees (%)"] == pytest.approx(50, abs=2)


def test_ambience_makes_a_plain_method_worse(full_data, tmp_path):
    result = scores(tmp_path, "places", "--data", full_data, "--scenes", 2, "--method", "unweighted")
    assert result["no ambience: within 10 degrees (%)"] > 95
    assert result["ambience at 0 dB: mean confidence"] < result["no ambience: mean confidence"]


def test_talker_is_found_only_when_they_stand_out_from_the_crowd(full_data, tmp_path):
    options = ["--data", full_data, "--heads", full_data / "heads" / "test", "--ratio", -40, "--ratio", 20]
    result = scores(tmp_path, "crowd", *options, "--scenes", 8)
    assert result["at 20 dB: within 5 degrees (%)"] > 70 > 30 > result["at -40 dB: within 5 degrees (%)"]


def test_voices_are_active_and_a_noise_in_place_of_the_instruments_is_not(full_data, tmp_path):
    result = scores(tmp_path, "voices", "--data", full_data, "--scenes", 10)
    assert result["children: active (%)"] > 80
    assert result["instruments: active (%)"] < 10


def test_validation_shares_no_sound_or_head_with_the_tests(data):
    val, test = (Places.standard(data, split) for split in ("val", "test"))
    assert (len(val.recordings), len(test.recordings)) == (0, 2)
    assert val.ambience
    assert not set(val.ambience) & set(test.ambience)
    assert val.identity["rooms"] != test.identity["rooms"]
    talkers = [
        {path.name.split("_")[0] for voice in standard_voices(data, split).values() for path in voice.files}
        for split in ("val", "test")
    ]
    assert not talkers[0] & talkers[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--measure", "recordings", "--recordings", "."], "file of the same name"),
        (["--measure", "crowd", "--maskers", "."], "takes no --maskers"),
        (["--recordings", "."], "one of these measures: recordings"),
        (["--measure", "places", "--method", "nmf", "--method", "apab"], "one --method at a time"),
    ],
)
def test_bad_input_gets_one_line(own_data, tmp_path, arguments, words):
    soundfile.write(tmp_path / "talk.wav", talker(0), RATE)
    assert_refused(run("evaluate", "--data", own_data, "--output", "run", *arguments, cwd=tmp_path), words)
    assert not (tmp_path / "run").exists()


def test_aid_is_scored_in_crowds_in_places_and_with_four_microphones(full_data, tmp_path):
    for name, microphones in (("front", (95, -95)), ("rear", (104, -104))):
        impulses = Head.sphere(0.09, microphones).impulses[::3]
        write_sofa(full_data / "heads" / "behind-the-ear" / f"{name}.sofa", np.arange(0, 360, 7.5), impulses)
    options = ["--data", full_data, "--heads", full_data / "heads" / "test", "--scenes", 6, "--ratio", 0]
    result = scores(tmp_path, "aid-crowds", *options)
    assert result["two talkers, holding: SDR gain (dB)"] > result["24 talkers, holding: SDR gain (dB)"] > 3
    assert result["crowd, holding: SDR gain (dB)"] > 1
    assert result["real places, following: SDR gain (dB)"] > 3
    levels = [result[f"crowd, after {whom}: the talker's level (dB)"] for whom in ("nobody", "the wearer")]
    assert levels[1] > levels[0] - 3


def test_aid_is_scored_on_a_warning_and_on_a_noise_that_is_none(own_data, tmp_path):
    def losses(name, sound):
        soundfile.write(tmp_path / f"{name}.wav", 0.1 * sound / sound.std(), RATE)
        sounds = ProtectedSounds([tmp_path / f"{name}.wav"], {"music": Voice([tmp_path / f"{name}.wav"])})
        rows = evaluate_aid_on_sounds(standard(own_data, "test"), sounds, tmp_path / name, 2, workers=Workers(1))
        return {row["measure"]: row["value"] for row in rows}

    siren, noise = (
        losses("siren", WARNINGS["wailing siren"]),
        losses("noise", np.random.default_rng(0).normal(size=RATE)),
    )
    for case in ("following", "holding"):
        assert siren[f"warnings, {case}: median loss (dB)"] < 1 < 6 < noise[f"warnings, {case}: median loss (dB)"]
    assert noise["music: half seconds that drop by 6 dB (%)"] == 0
