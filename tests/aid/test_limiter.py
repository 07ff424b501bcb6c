"""The aid's ceiling, against SciPy's interpolation and filters."""

import numpy as np
import pytest
import soundfile
from scipy import signal

import rtloc
from rtloc.aid.controls import ceiling_of
from rtloc.dsp import limiter
from scripts.support.helpers import RATE, run, talker

AUDIOGRAM = [20, 25, 30, 40, 50, 55]  # the manual's


def decibels(sound):
    return 20 * np.log10(np.abs(sound).max())


def speech(rate, gain=1):
    return gain * signal.resample_poly(talker(30), rate, RATE, window=("kaiser", 14))


@pytest.mark.parametrize("gain", [1, 8])
@pytest.mark.parametrize("rate", [8000, 16000, 44100, 48000, 96000])
def test_limited_speech_has_no_clicks_and_no_true_peaks_over_the_ceiling(rate, gain):
    aid = rtloc.HearingAid(rate, audiogram=AUDIOGRAM)
    out = aid.process(np.pad(speech(rate, gain), ((0, rate // 10), (0, 0)))).astype(float)
    assert aid.path.limited_seconds > 0.5
    assert -12.5 < decibels(out) <= -12
    assert decibels(signal.resample_poly(out, 8, 1)) < -11.5
    if rate > 24000:
        high_pass = signal.ellip(12, 0.1, 120, 12000, "highpass", fs=rate, output="sos")
        assert decibels(signal.sosfilt(high_pass, out, axis=0)) < -60


def test_peak_between_two_samples_is_limited():
    tone = np.sin(np.pi / 2 * np.arange(RATE) + np.pi / 4)[:, None] * [
        0.3,
        0.15,
    ]  # its samples are 3 dB under its peaks
    out = np.empty((RATE, 2), np.float32)
    limiter.limit(limiter.start(RATE, -12), tone.astype(np.float32), out)
    assert decibels(out[RATE // 2 :]) == pytest.approx(-15.01, abs=0.2)
    np.testing.assert_allclose(out[:, 0], 2 * out[:, 1], atol=1e-7)


@pytest.mark.parametrize(
    ("given", "ceiling"),
    [((None, None, None), -12), ((None, 92, 95), -3), ((-12, 92, 95), -12), ((-2, 92, 95), -3), ((None, 100, 95), 0)],
)
def test_lowest_ceiling_that_was_given_holds(given, ceiling):
    assert ceiling_of(*given) == ceiling


def test_aid_shows_when_it_limits():
    aid, tone = rtloc.HearingAid(RATE, strength=0), np.sin(0.2 * np.arange(RATE))[:, None] * [1, 0.5]
    aid.process(tone)
    assert aid.limiting_db == pytest.approx(12, abs=0.2)
    aid.process(0.1 * tone)
    assert aid.limiting_db == 0


def test_command_keeps_an_explicit_default_ceiling_and_says_that_it_lowered_the_file(tmp_path):
    soundfile.write(tmp_path / "loud.wav", speech(RATE) * (0.9 / np.abs(speech(RATE)).max()), RATE)
    options = ["--strength", 0, "--ceiling", -12, "--full-scale-spl", 95, "--ceiling-spl", 92]
    result = run("aid", tmp_path / "loud.wav", "--output", tmp_path / "out.wav", *options)
    assert decibels(soundfile.read(tmp_path / "out.wav")[0]) == pytest.approx(-12.2, abs=0.2)
    assert result.returncode == 0
    assert "by up to 11." in result.stderr
    assert "ceiling of -12 dBFS" in result.stderr
