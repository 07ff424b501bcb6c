"""Faulty wiring and the wrong microphones: each is found, held through pauses, and named with its remedy."""

import json
import re
from functools import cache

import numpy as np
import pytest
import soundfile
from scipy import signal

import rtloc
from rtloc import Model, RtlocError, locate
from rtloc.frontend.band_network import model_spacing
from rtloc.io.audio import read_audio
from rtloc.live.check import diagnose
from rtloc.scenes.heads import Head
from rtloc.scenes.protocol import place
from rtloc.scenes.rooms import MeasuredRoom, SimulatedRoom
from scripts.support.helpers import RATE, assert_refused, at_ears, clip, run, sentence

SETTLED = 300  # hops


def hiss(audio, decibels, seed=0):
    return np.random.default_rng(seed).normal(0, audio.std() * 10 ** (decibels / 20), audio.shape)


@cache
def talk(azimuth=-60, spacing=None):
    """12 s in a room, with two pauses in which only the microphones' noise is left."""
    pause = np.zeros(2 * RATE, np.float32)
    dry = np.concatenate([sentence(0), sentence(1), pause, sentence(0), pause, sentence(1)])[: 12 * RATE]
    room = SimulatedRoom(Head.bare(spacing) if spacing else Head.sphere(), 0.4, 5)
    audio = 3 * place(dry, room, azimuth, 0, np.random.default_rng(0)).T
    return audio + hiss(audio, -45)


def late(audio, samples):
    position = np.arange(len(audio))
    return np.column_stack([audio[:, 0], np.interp(position - samples, position, audio[:, 1])])


FAULTS = {
    "inverted": (lambda x: x * [1, -1], "inverted", "--invert"),
    "left inverted": (lambda x: x * [-1, 1], "inverted", "--invert"),
    "right hisses": (
        lambda x: x * [1, 0] + hiss(x, -30) * [0, 1],
        "unrelated",
        "channel 2 (the right ear) hears nothing",
    ),
    "left hisses": (
        lambda x: x * [0, 1] + hiss(x, -25) * [1, 0],
        "unrelated",
        "channel 1 (the left ear) hears nothing",
    ),
    "5 ms late": (lambda x: late(x, 80), "unrelated", "--delay"),
    "5 ms early": (lambda x: late(x, -80), "unrelated", "--delay"),
    "drifting": (lambda x: late(x, 20 + 1e-3 * np.arange(len(x))), "unrelated", "of one device"),
    "processed": (lambda x: late(x @ [[1, 1], [0, 1]], 400), "unrelated", "two raw microphones"),
    "silent": (lambda x: x * [1, 0] + hiss(x, -50), "silent", "channel 2 (the right ear) is silent"),
    "identical": (lambda x: x[:, [0, 0]] + hiss(x, -50), "identical", "channels 1 and 2 are identical"),
}


@pytest.mark.parametrize("method", ["tracker", "nmf"])
@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_found_and_does_not_flicker_in_pauses(name, method):
    fault, condition, words = FAULTS[name]
    result = locate(fault(talk()), RATE, method=method)
    assert set(result.condition[SETTLED:]) == {condition}
    assert not result.active[SETTLED:].any()
    assert not result.confidence[SETTLED:].any()
    assert words in result.advice()[condition]
    if condition in ("inverted", "unrelated"):
        assert np.isnan(result.overall_azimuth)


@pytest.mark.parametrize("name", FAULTS)
def test_fault_that_comes_and_goes_is_followed(name):
    fault, condition, _ = FAULTS[name]
    result = locate(np.concatenate([talk(), fault(talk()), talk()]), RATE)
    assert set(result.condition[:1200]) == set(result.condition[2400 + SETTLED :]) == {"ok"}
    assert set(result.condition[1200 + SETTLED : 2400]) == {condition}
    assert result[2400 + SETTLED :].overall_azimuth == pytest.approx(-60, abs=7)


def test_one_lost_hop_in_one_channel_does_not_hold_a_condition():
    audio = talk().copy()
    audio[RATE : RATE + 480, 1] = 0
    assert set(locate(audio, RATE).condition[110:]) == {"ok"}


@pytest.mark.parametrize("name", FAULTS)
def test_check_finds_what_the_running_conditions_find(name):
    fault, condition, _ = FAULTS[name]
    ahead, left = (fault(talk(azimuth)[: 5 * RATE]) for azimuth in (0, 80))
    expected = {"5 ms late": "delayed", "5 ms early": "delayed", "processed": "delayed", "silent": "dead"}
    expected |= {"right hisses": "dead", "left hisses": "dead"}
    assert expected.get(name, condition) in [finding.name for finding in diagnose(ahead, left, RATE, (1, 2))]


@pytest.mark.parametrize("frequency", [120, 440, 600, 1000, 3000])
def test_pure_tone_from_the_side_is_no_fault(frequency):
    time = np.arange(4 * RATE) / RATE
    tone = np.sin(2 * np.pi * frequency * time) * np.sin(np.pi * time).clip(0) ** 2
    ears = signal.fftconvolve(tone[None], Head.sphere().at(90), axes=1).T
    assert set(locate(0.1 * ears, RATE).condition) == {"ok"}


def test_gusts_of_wind_are_no_fault():
    gusts = signal.lfilter([1], [1, -0.98], hiss(talk(), 0), axis=0)
    gusts *= np.sin(np.arange(len(gusts)) * 3 / RATE)[:, None] ** 4
    assert set(locate(talk() + gusts * (3 * talk().std() / gusts.std()), RATE).condition) == {"ok"}


@pytest.mark.parametrize("method", ["tracker", "nmf"])
@pytest.mark.parametrize("spacing", [0.04, 0.06, 0.09, 0.1])
def test_bare_microphones_are_a_mismatch_that_gives_their_spacing(spacing, method):
    result = locate(talk(60, spacing), RATE, method=method)[SETTLED:]
    assert set(result.condition) == {"mismatch"}
    assert result.confidence.max() <= 0.2
    said = re.search(r"about (\d+) cm apart.*--microphones.*rtloc calibrate", result.advice()["mismatch"])
    assert int(said[1]) == pytest.approx(100 * spacing, abs=3.5)


def test_model_knows_the_spacing_that_it_is_for():
    # At low frequencies, sound takes as long round a head of radius r as between bare microphones 3 r apart.
    assert model_spacing(Model.load()) == pytest.approx(3 * 0.0875, rel=0.1)


@pytest.mark.parametrize("azimuth", [0, 160, -110, 90])
def test_head_is_no_mismatch_from_any_side(azimuth):
    assert set(locate(talk(azimuth), RATE).condition) == {"ok"}


def test_measured_heads_and_rooms_have_no_condition(data):
    rng = np.random.default_rng(0)
    for path in sorted((data / "heads" / "val").iterdir())[:6]:
        audio = place(np.tile(sentence(), 2), SimulatedRoom(Head.read(path), 0.4, 6), 160, 0, rng)
        assert set(locate(audio.T, RATE).condition) == {"ok"}
    for path in (data / "rooms" / "val").iterdir():
        room = MeasuredRoom.read(path)
        two = (place(np.resize(sentence(n), 6 * RATE), room, room.azimuths[-n], 0, rng) for n in range(2))
        assert set(locate(sum(two).T, RATE).condition) == {"ok"}


@pytest.mark.parametrize("channels", [(1, 3), (2, 4), (1, 2), (3, 4)])
def test_real_board_is_a_mismatch(data, channels):
    for path in (data / "recordings" / "respeaker-4-hat").glob("*.flac"):
        assert set(locate(path, channels=channels).condition[400:]) == {"mismatch"}  # the talk starts at 2 s


@pytest.fixture
def miswired(tmp_path):
    """Channels 3 and 4 are the ears, and one of them is inverted."""
    soundfile.write(tmp_path / "miswired.wav", np.hstack([0 * clip(), clip() * [1, -1]]), RATE)
    return tmp_path / "miswired.wav"


def test_every_command_names_the_channels_and_the_remedy(miswired, tmp_path):
    words = "channels 3 and 4 have opposite polarity, which gives no direction. Flip one with --invert"
    located = run("locate", miswired, "--channels", "3,4")
    assert words in located.stderr
    assert located.stdout.splitlines()[1:] == ["  no direction in 9.7 s, since the wiring is faulty"]
    assert words in run("aid", miswired, "--channels", "3,4", "--output", tmp_path / "aided.wav").stderr
    assert run("live", "--input", miswired, "--channels", "3,4", "--seconds", 4).stderr.count(words) == 1
    assert_refused(run("separate", miswired, "--channels", "3,4", "--output", tmp_path / "sources"), words)
    assert not (tmp_path / "sources").exists()
    with pytest.raises(RtlocError, match="opposite polarity"):
        rtloc.separate(clip() * [1, -1], RATE)


def test_the_remedy_works_in_every_command(miswired, tmp_path):
    flags = [miswired, "--channels", "3,4", "--invert"]
    lines = [json.loads(line) for line in run("locate", *flags, "--format", "jsonl").stdout.splitlines()]
    assert {line["condition"] for line in lines} == {"ok"}
    assert run("aid", *flags, "--output", tmp_path / "aided.wav").stderr == ""
    expected = rtloc.HearingAid(RATE).process(clip())
    assert np.abs(read_audio(tmp_path / "aided.wav")[0] - expected).max() < 1e-3
    assert run("separate", *flags, "--output", tmp_path / "sources").stderr == ""


@pytest.mark.parametrize(
    ("audio", "words"),
    [
        (np.zeros((3 * RATE, 2)), "the input is all zeros"),
        (np.clip(at_ears(sentence(), 60, 0.05) * [8, 1], -1, 1), "channel 1 clips at full scale. Turn"),
    ],
)
def test_zeros_and_clipping_are_reported(tmp_path, caplog, audio, words):
    path = tmp_path / "level.wav"
    soundfile.write(path, audio, RATE)
    for command in (["locate"], ["aid", "--output", tmp_path / "aided.wav"], ["live", "--input"]):
        result = run(*command, path)
        assert (result.returncode, result.stderr.count(words)) == (0, 1)
    assert words in run("separate", path, "--output", tmp_path / "sources").stderr
    locate(path)
    assert words in caplog.text


def test_one_peak_at_full_scale_is_no_clipping(tmp_path):
    soundfile.write(tmp_path / "normalised.wav", clip() / np.abs(clip()).max(), RATE)
    assert run("locate", tmp_path / "normalised.wav").stderr == ""


@pytest.mark.parametrize("gain_db", [-16, -10, 10])
def test_unequal_gains_without_a_room_are_no_mismatch(gain_db):
    audio = at_ears(np.resize(sentence(), 5 * RATE), 3) * [1, 10 ** (gain_db / 20)]
    assert set(locate(audio, RATE, method="nmf").condition) == {"ok"}
