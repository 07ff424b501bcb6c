"""`rtloc.separate` and `rtloc separate`."""

from functools import cache

import fast_bss_eval
import numpy as np
import pytest
import soundfile
from scipy import signal

import rtloc
from rtloc.evaluation.quality import sdr
from rtloc.scenes.heads import Head
from rtloc.scenes.rooms import SimulatedRoom, convolve
from rtloc.separation.separator import METHODS
from scripts.support.helpers import RATE, assert_refused, at_ears, quiet, run, sentence, talker

LENGTH = 40000


@cache
def images(*azimuths, decay=0.0):
    room, rng = SimulatedRoom(Head.sphere(), decay, 6), np.random.default_rng(0)
    sounds = [np.resize(np.roll(sentence(n % 2), 17000 * (n // 2)), LENGTH) for n in range(len(azimuths))]
    parts = [convolve(s / s.std(), room.impulse(a, rng)).T for s, a in zip(sounds, azimuths, strict=True)]
    return np.array(parts, np.float32) * 0.03


def scores(references, sources):
    return np.array([sdr(*pair) for pair in zip(references, sources, strict=True)])


def decibels(sound):
    return 10 * np.log10(np.square(sound, dtype=float).mean() + 1e-30)


def test_sdr_is_bss_evals():
    wanted, other = images(30, -40, decay=0.4)
    estimate = signal.lfilter([1, 0.5], [1], wanted, axis=0) + 0.3 * other
    theirs = [fast_bss_eval.sdr(wanted[None, :, ear].astype(float), estimate[None, :, ear])[0] for ear in range(2)]
    assert sdr(wanted, estimate) == pytest.approx(np.mean(theirs), abs=0.01)


@pytest.mark.parametrize(("method", "dry", "wet"), [("refined", 20, 9), ("binaural+bss", 9, 5), ("binaural", 8, 4)])
def test_two_talkers_come_out_from_left_to_right(method, dry, wet):
    for decay, least in ((0, dry), (0.5, wet)):
        truth = images(45, 0, decay=decay)
        result = rtloc.separate(truth.sum(axis=0), RATE, method=method)
        assert result.sources.shape == truth.shape
        assert scores(truth, result.sources).mean() > least
        assert result.azimuths == pytest.approx([45, 0], abs=8)
        assert result.masks.shape == (2, len(result.frequencies), len(result.times))
        assert result.masks.min() >= 0
        assert result.masks.sum(axis=0).max() < 1.001


@pytest.mark.parametrize(("azimuths", "least"), [((50, 0, -40), 8), ((60, 20, -15, -55), 4)])
def test_more_talkers_than_ears(azimuths, least):
    truth = images(*azimuths)
    result = rtloc.separate(truth.sum(axis=0), RATE, len(azimuths))
    assert result.azimuths == pytest.approx(azimuths, abs=10)
    assert scores(truth, result.sources).min() > least
    assert (result.sources.sum(axis=0) - truth.sum(axis=0)).std(axis=0).max() < 1e-6  # nothing is lost but DC


def test_a_noise_is_a_source_too():
    truth = np.array([talker(40)[:LENGTH], at_ears(np.random.default_rng(0).standard_normal(LENGTH), -30)])
    assert scores(truth, rtloc.separate(truth.sum(axis=0), RATE).sources).min() > 12


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 96000])
def test_any_rate_keeps_its_length(rate):
    truth = signal.resample_poly(images(45, 0), rate, RATE, axis=1)[:, :-3]
    result = rtloc.separate(truth.sum(axis=0), rate)
    assert result.sources.shape == truth.shape
    assert decibels(truth) - decibels(result.sources - truth) > 15


def test_sound_above_8_khz_goes_to_its_talker():
    truth = signal.resample_poly(images(45, 0), 3, 1, axis=1)
    hiss = signal.sosfilt(signal.butter(8, 5000, "highpass", fs=48000, output="sos"), truth, axis=1)
    truth = truth + hiss * np.cos(2 * np.pi * 20000 / 48000 * np.arange(truth.shape[1]))[:, None]
    sources = rtloc.separate(truth.sum(axis=0), 48000).sources
    high = signal.sosfilt(signal.butter(8, 10000, "highpass", fs=48000, output="sos"), [truth, sources], axis=2)
    assert decibels(high[0]) - decibels(high[1] - high[0]) > 8


def test_level_and_sample_type_do_not_matter():
    audio = images(45, 0, decay=0.5).sum(axis=0)
    expected = rtloc.separate(audio, RATE).sources
    for given, scale in ((audio * 1e-2, 100), ((audio * 32768).astype(np.int16), 1), (audio.astype(float) + 0.1, 1)):
        sources = rtloc.separate(given, RATE).sources * scale
        assert decibels(expected) - decibels(sources - expected) > 25


@pytest.mark.parametrize("method", ["refined", "binaural+bss"])
def test_talkers_keep_their_outputs_through_long_pauses(method):
    left, right = images(45, -20, decay=0.3)
    turns = [(1, 0)] * 7 + [(0, 0)] * 4 + [(0, 1)] * 7 + [(1, 1)] * 2
    audio = np.concatenate([a * left + b * right for a, b in turns])
    result = rtloc.separate(audio + quiet(len(audio) / RATE), RATE, method=method)
    assert result.azimuths == pytest.approx([45, -20], abs=8)
    for turn, sources in zip(turns, np.split(result.sources, len(turns), axis=1), strict=True):
        if sum(turn) == 1:
            assert decibels(sources[turn.index(1)]) > decibels(sources[turn.index(0)]) + 12
        elif sum(turn) == 2:
            assert scores([left, right], sources).mean() > 6


@pytest.mark.parametrize("method", METHODS)
def test_one_talker_is_not_split_in_two(method, caplog):
    audio = images(30, decay=0.4)[0]
    result = rtloc.separate(audio, RATE, 3, method)
    assert "found 1 of the 3 directions" in caplog.text
    assert np.abs(result.sources[0] - (audio - audio.mean(axis=0))).max() < 1e-5
    assert not result.sources[1:].any()
    assert result.azimuths == pytest.approx([30, np.nan, np.nan], abs=6, nan_ok=True)


@pytest.mark.parametrize("method", METHODS)
def test_bad_samples_and_gaps_give_finite_sound(method):
    audio = np.concatenate([images(45, 0).sum(axis=0), np.zeros((20 * RATE, 2), np.float32)])
    audio[5000], audio[9000, 0] = np.nan, np.inf
    result = rtloc.separate(audio, RATE, method=method)
    assert np.isfinite(result.masks).all()
    assert scores(images(45, 0), result.sources[:, :LENGTH]).mean() > 7
    assert np.abs(result.sources[:, LENGTH + 2000 :]).max() < 1e-4
    assert np.isfinite(rtloc.separate(audio[8000:12100], RATE, method=method).sources).all()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"audio": np.zeros((RATE, 2))}, "silent"),
        ({"audio": np.zeros((0, 2))}, "at least 0.25 s"),
        ({"audio": talker(0)[8000:8100]}, "at least 0.25 s"),
        ({"audio": talker(0)[:, [0, 0]]}, "identical"),
        ({"audio": talker(0).T}, "frames, 2"),
        ({"n_sources": 5}, "2 to 4"),
        ({"n_sources": 2.5}, "2 to 4"),
        ({"method": "ica"}, "binaural"),
        ({"mode": "22"}, "omega"),
        ({"sample_rate": 10**9}, "sample rate"),
        ({"model": "paper"}, "no separator network"),
    ],
)
def test_what_cannot_be_separated_is_refused(change, words):
    with pytest.raises(rtloc.RtlocError, match=words):
        rtloc.separate(**{"audio": talker(20), "sample_rate": RATE} | change)


def test_command_writes_what_the_function_returns_and_never_clips(tmp_path):
    audio = np.tile(images(45, 0).sum(axis=0), (6, 1))
    soundfile.write(tmp_path / "loud.wav", np.clip(audio * 12, -1, 1)[:, ::-1], RATE)
    out = tmp_path / "new"
    result = run("separate", tmp_path / "loud.wav", "--output", out, "--channels", "2,1", "--plot", out / "masks.png")
    assert (result.returncode, result.stderr.count("\n")) == (0, 1)
    assert "channels 2 and 1 clip" in result.stderr
    assert [line[-7:] for line in result.stdout.splitlines()] == [" (left)", "(ahead)"]
    assert sorted(path.name for path in out.iterdir()) == ["azimuths.csv", "masks.png", "source-1.wav", "source-2.wav"]
    expected = rtloc.separate(soundfile.read(tmp_path / "loud.wav")[0][:, ::-1], RATE).sources
    assert np.abs(expected).max() > 1
    assert np.abs([soundfile.read(out / f"source-{n}.wav")[0] for n in (1, 2)] - expected).max() < 1e-5
    assert_refused(run("separate", tmp_path / "loud.wav", "--output", out), "already exists")


def test_command_says_when_it_finds_fewer(tmp_path):
    soundfile.write(tmp_path / "one.flac", talker(-30), RATE)
    result = run("separate", tmp_path / "one.flac", "--output", tmp_path / "out")
    assert result.returncode == 0
    assert "one.flac: found 1 of the 2 directions" in result.stderr
    assert [path.name for path in (tmp_path / "out").glob("*.wav")] == ["source-1.wav"]


def test_command_leaves_nothing_behind_when_it_refuses(tmp_path):
    soundfile.write(tmp_path / "silent.wav", np.zeros((RATE, 2)), RATE)
    soundfile.write(tmp_path / "six.wav", np.tile(talker(0), 3), RATE)
    for name, words in (("silent", "is silent"), ("six", "choose those with --channels"), ("none", "not exist")):
        assert_refused(run("separate", tmp_path / f"{name}.wav", "--output", tmp_path / "deep" / "out"), words)
    assert len(list(tmp_path.iterdir())) == 2


def test_bare_microphones_are_separated_but_their_angles_are_doubted(caplog):
    room, rng = SimulatedRoom(Head.bare(0.17), 0, 0), np.random.default_rng(0)
    truth = np.array(
        [convolve(np.resize(sentence(n), 6 * RATE), room.impulse(a, rng)).T for n, a in enumerate((60, -40))]
    )
    assert scores(truth, rtloc.separate(truth.sum(axis=0), RATE).sources).min() > 15
    room = SimulatedRoom(Head.bare(0.08), 0.4, 6)
    parts = (convolve(np.resize(sentence(n), 6 * RATE), room.impulse(a, rng)).T for n, a in enumerate((60, -40)))
    rtloc.separate(sum(parts), RATE)
    assert "rtloc calibrate" in caplog.text
