"""`HearingAid` and `rtloc aid` on files."""

import io
import subprocess
from functools import cache

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import rtloc
from rtloc.evaluation.quality import level_difference, sdr, stoi, time_difference
from rtloc.scenes.synthesis import coloured_noise
from scripts.support.helpers import COMMAND, RATE, assert_refused, at_ears, clip, quiet, run, talker

DELAY = 76
AHEAD = 19  # of those samples are the limiter's look-ahead
LOSS = [20, 30, 40, 50, 60, 70]
NAL_R = [0, 7.3, 19.4, 20.5, 22.6, 25.7]  # 0.05 * (30 + 40 + 50) + 0.31 * loss + (-17, -8, 1, -1, -2, -2), from 0


@cache
def scene():
    """A talker at 30 degrees, and an equally loud noise at -40."""
    target = np.concatenate([talker(30, 0), talker(30, 1)]) * 0.4
    noise = signal.lfilter([1], [1, -0.9], np.random.default_rng(0).standard_normal(len(target)))
    return target, target + at_ears(noise, -40, 0.02)


def aided(audio, rate=RATE, **options):
    return rtloc.HearingAid(rate, **options).process(audio)


def gain_in_sdr(target, audio, out):
    return sdr(target[RATE:], out[RATE:]) - sdr(target[RATE:], audio[RATE:])


def test_talker_in_noise_becomes_clearer_and_stays_in_place():
    target, audio = scene()
    out = aided(audio)
    assert gain_in_sdr(target, audio, out) > 11
    reference, aligned = target[RATE:-DELAY], out[RATE + DELAY :]
    assert stoi(reference, aligned) > stoi(reference, audio[RATE:-DELAY]) + 0.1
    assert time_difference(aligned) == pytest.approx(time_difference(reference), abs=25)
    assert level_difference(aligned) == pytest.approx(level_difference(reference), abs=1)
    assert 0 < gain_in_sdr(target, audio, aided(audio, strength=0.5)) < 8


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000, 192000])
def test_it_works_at_any_rate(rate):
    target, audio = (x[: 4 * RATE] for x in scene())
    out = aided(signal.resample_poly(audio, rate, RATE), rate)
    assert gain_in_sdr(target, audio, signal.resample_poly(out, RATE, rate)) > 8


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 44100, 48000, 192000])
def test_strength_0_is_a_delay_by_the_stated_latency_at_full_bandwidth(rate):
    aid = rtloc.HearingAid(rate, strength=0)
    audio = signal.resample_poly(clip()[: 2 * RATE], rate, RATE) * 0.1
    audio += np.random.default_rng(0).normal(0, 1e-3, audio.shape)
    delay, settled = round(aid.latency * rate), rate // 10
    assert aid.latency <= 0.005
    assert np.abs(aid.process(audio)[settled + delay :] - audio[settled:-delay]).max() < 1e-6


def test_a_talker_alone_keeps_sound_above_8_khz_and_the_same_delay():
    audio = signal.resample_poly(talker(-25) * 0.3, 3, 1)
    audio += 0.1 * audio * np.cos(2 * np.pi * 15000 / 48000 * np.arange(len(audio)))[:, None]
    out = aided(audio, 48000)
    assert signal.correlate(out[:, 0], audio[:, 0]).argmax() - (len(audio) - 1) == 228
    high = signal.sosfilt(signal.butter(8, 10000, "highpass", fs=48000, output="sos"), [audio, out], axis=1)
    assert high[1].std() / high[0].std() > 0.7


@given(st.sampled_from([16000, 44100]), st.lists(st.integers(0, 9000), min_size=1, max_size=40))
def test_output_does_not_depend_on_the_blocks_or_on_what_follows(rate, sizes):
    audio = signal.resample_poly(scene()[1][:20000], rate, RATE)
    aid = rtloc.HearingAid(rate)
    whole = aid.process(audio)
    aid.reset()
    parts = np.concatenate([aid.process(block) for block in np.split(audio, np.cumsum(sizes))[:-1]])
    assert np.abs(parts - whole[: len(parts)]).max(initial=0) < 1e-5


def test_with_no_talker_it_fades_to_the_natural_sound():
    _, audio = scene()
    noise = at_ears(coloured_noise(np.random.default_rng(1), 5 * RATE), -40, 0.02)
    audio = np.concatenate([noise[:RATE], audio, noise])
    error = np.abs(aided(audio)[DELAY:] - audio[:-DELAY]).max(axis=1)
    assert error[RATE // 2 : RATE].max() < 1e-6
    assert error[2 * RATE : 3 * RATE].max() > 0.01
    assert error[-RATE:].max() < 1e-6


def test_following_keeps_both_talkers_and_holding_keeps_one():
    first, second = (np.resize(talker(azimuth, n), (5 * RATE, 2)) * 0.4 for n, azimuth in enumerate((35, -30)))
    audio = first + second
    assert sdr(audio[RATE:], aided(audio)[RATE:]) > 15
    for wanted, azimuth in ((first, 35), (second, -30), (first, 50)):
        assert gain_in_sdr(wanted, audio, aided(audio, hold_azimuth=azimuth)) > 8


@pytest.mark.parametrize(("azimuth", "gain", "least"), [(-10, 0.4, 0.7), (-30, 0.4, 0.7), (-40, 1, 0.45)])
def test_a_talker_who_joins_beside_the_noise_or_at_its_place_is_heard(azimuth, gain, least):
    _, audio = scene()
    joining = np.zeros_like(audio)
    joining[3 * RATE :] = gain * np.resize(talker(azimuth, 1), joining[3 * RATE :].shape)
    out = aided(audio + joining, ceiling_dbfs=0)
    assert np.sum(out[DELAY:] * joining[:-DELAY]) / np.sum(joining**2) > least


def test_filters_and_controls_change_without_clicks():
    aid = rtloc.HearingAid(48000, ceiling_dbfs=0)
    audio = signal.resample_poly(scene()[1], 3, 1, window=("kaiser", 14)) * 0.1
    blocks = []
    for number, block in enumerate(np.array_split(audio, 37)):
        aid.set(number % 2, [None, 30, -40][number % 3], [None, LOSS][number // 5 % 2])
        blocks.append(aid.process(block))
    out = np.concatenate(blocks)
    splatter = signal.sosfilt(signal.butter(12, 15000, "highpass", fs=48000, output="sos"), out, axis=0)
    assert np.abs(splatter).max() < 1e-3 * np.abs(out).max()


@pytest.mark.parametrize(
    ("audiogram", "left", "right"),
    [
        (LOSS, NAL_R, NAL_R),
        (dict(zip((250, 500, 1000, 2000, 4000, 6000), LOSS, strict=True)), NAL_R, NAL_R),
        (([0] * 6, LOSS), [0] * 6, NAL_R),
        ({"left": {500: 110, 2000: 110}, "right": LOSS}, [30] * 6, NAL_R),
    ],
)
def test_gain_is_nal_r_up_to_the_cap(audiogram, left, right):
    click = np.zeros((9600, 2))
    click[4800] = 1e-3
    response = np.abs(np.fft.rfft(aided(click, 48000, audiogram=audiogram, strength=0)[4800:], axis=0)) / 1e-3
    assert 20 * np.log10(response[[25, 50, 100, 200, 400, 600]].T) == pytest.approx(np.array([left, right]), abs=1)


@given(st.floats(-60, 0), st.floats(0, 38), st.integers(0, 99))
def test_nothing_passes_the_ceiling(ceiling, exponent, seed):
    rng = np.random.default_rng(seed)
    audio = (scene()[1][:16000] * 10.0 ** (exponent * (rng.random((16000, 1)) < 0.01))).astype(np.float32)
    audio[rng.integers(16000, size=3), 0] = np.nan, np.inf, -np.inf
    out = aided(audio, ceiling_dbfs=ceiling, audiogram=LOSS, function=lambda block, _: block * 1e3)
    assert np.abs(out.astype(float)).max() <= 10 ** (ceiling / 20)
    assert np.abs(signal.resample_poly(out, 8, 1)).max() > 0.8 * 10 ** (ceiling / 20)  # it is true peaks that reach it


def test_limiter_is_clean_keeps_the_level_difference_and_starts_with_a_fade():
    tone = np.sin(2 * np.pi * 500 / RATE * np.arange(RATE))[:, None] * [1, 0.5]
    out = aided(tone, strength=0, ceiling_spl=90, full_scale_spl=110)
    assert np.abs(out[4000 + DELAY :] - 0.1 * tone[4000:-DELAY]).max() < 2e-3
    assert np.abs(out[:160]).max() < 0.021
    assert np.abs(aided(tone, ceiling_dbfs=-40, ceiling_spl=90, full_scale_spl=110)).max() <= 0.01


def test_bad_samples_and_a_bang_leave_no_burst_and_no_gap():
    target, audio = scene()
    spoiled = audio.copy()
    spoiled[20000:20010], spoiled[24000, 1] = np.nan, 1e30
    clean, out = aided(audio), aided(spoiled)
    assert np.abs(out[20000:23000]).max() < 1.5 * np.abs(clean[20000:23000]).max()
    assert out[27000:32000].std() > 0.3 * clean[27000:32000].std()
    assert sdr(target[4 * RATE :], out[4 * RATE :]) > 6


def test_filters_that_are_not_numbers_are_never_used():
    aid, (target, audio) = rtloc.HearingAid(RATE), scene()
    before = aid.process(audio[: 2 * RATE])
    aid._side_chain._enhancer.state["memory"] = np.nan
    after = aid.process(audio[2 * RATE :])
    assert np.abs(after[:800]).reshape(-1, 40).max(axis=1).min() > 0
    assert sdr(target[4 * RATE :], np.concatenate([before, after])[4 * RATE :]) > 10


def test_own_function_gets_the_current_estimates_and_cannot_make_a_gap():
    seen, audio = [], scene()[1][: 2 * RATE]

    def function(block, estimates):
        seen.append(estimates)
        return block * np.nan if len(seen) > 100 else -block

    out, plain = aided(audio, function=function), aided(audio)
    assert np.abs(out - np.concatenate([-plain[: RATE + AHEAD], plain[RATE + AHEAD :]])).max() < 1e-5
    estimates = rtloc.Estimates.concatenate(seen)
    assert estimates.time == pytest.approx(np.arange(200) / 100)
    assert estimates.azimuth[1:] == pytest.approx(rtloc.locate(audio, RATE).azimuth[:-1], abs=0.01, nan_ok=True)
    with pytest.raises(rtloc.RtlocError, match="shape"):
        aided(audio, function=lambda block, _: block[:, 0])


def test_integer_pcm_and_identical_channels():
    audio = scene()[1][:RATE]
    pcm = (audio * 32768).astype(np.int16)
    assert np.array_equal(aided(pcm), aided(pcm / 32768))
    assert not aided(np.full((800, 2), 128, np.uint8)).any()
    mono = audio[:, [0, 0]]
    assert np.abs(aided(mono)[1000 + DELAY :] - mono[1000:-DELAY]).max() < 1e-6


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"strength": 1.1}, "strength"),
        ({"strength": float("nan")}, "strength"),
        ({"hold_azimuth": 180}, "-90 to 90"),
        ({"ceiling_dbfs": 6}, "ceiling"),
        ({"ceiling_dbfs": "off"}, "ceiling"),
        ({"ceiling_spl": 90}, "both"),
        ({"audiogram": [20, 30, 40]}, "audiogram"),
        ({"audiogram": {"left": LOSS}}, "audiogram"),
        ({"audiogram": {4000: 40, 8000: 50}}, "500 to 2000"),
        ({"audiogram": [500] * 6}, "threshold"),
        ({"model": "paper"}, "no aid network"),
    ],
)
def test_unsafe_or_senseless_settings_are_refused(options, words):
    with pytest.raises(rtloc.RtlocError, match=words):
        rtloc.HearingAid(**options)


def test_command_gives_what_the_class_gives(tmp_path):
    audio, given, out = np.concatenate([scene()[1], quiet(0.013)]), tmp_path / "in.wav", tmp_path / "out.wav"
    soundfile.write(given, audio, RATE, "FLOAT")
    options = ["--strength", 0.8, "--hold", 30, "--audiogram", "0,0,0,0,0,0/20,30,40,50,60,70", "--ceiling", -20]
    result = run("aid", given, "--output", out, *options)
    assert (result.returncode, result.stderr.count("\n")) == (0, 1)
    assert "the limiter lowered" in result.stderr
    expected = aided(audio, strength=0.8, hold_azimuth=30, audiogram=([0] * 6, LOSS), ceiling_dbfs=-20)
    assert np.abs(soundfile.read(out)[0] - expected).max() < 1e-5
    for arguments, words in (
        (["--output", given, "--overwrite"], "also an input"),
        (["--output", out], "--overwrite"),
        (["--output", tmp_path / "a.mp4"], ".wav"),
        ([], "--output"),
        (["--output", tmp_path / "a.wav", "--device", "x"], "--device is for live"),
        (["--output", tmp_path / "a.wav", "--audiogram", "1,2"], "six"),
    ):
        assert_refused(run("aid", given, *arguments), words)
    assert sorted(tmp_path.iterdir()) == [given, out]


def test_command_takes_many_files_and_keeps_those_of_one_name_apart(tmp_path):
    files = [tmp_path / name for name in ("a/take.wav", "b/take.wav", "b/other.flac")]
    for number, file in enumerate(files, 1):
        file.parent.mkdir(exist_ok=True)
        soundfile.write(file, scene()[1][: 1600 * number], RATE)
    for output in ("-", tmp_path / "one.wav"):
        assert_refused(run("aid", *files, "--output", output), "give a new folder")
    assert_refused(run("aid", *files, "--output", tmp_path / "out", "--strength", 2), "strength")
    result = run("aid", files[0], tmp_path / "missing.wav", tmp_path / "b", "--output", tmp_path / "out")
    assert (result.returncode, "missing.wav" in result.stderr) == (1, True)
    written = {path.relative_to(tmp_path / "out").as_posix(): path for path in (tmp_path / "out").rglob("*.wav")}
    lengths = {name: soundfile.info(path).frames for name, path in written.items()}
    assert lengths == {"a/take.wav": 1600, "b/take.wav": 3200, "b/other.wav": 4800}


def test_command_writes_to_a_pipe_what_other_programs_can_read():
    audio, given = scene()[1], io.BytesIO()
    soundfile.write(given, audio, RATE, "FLOAT", format="WAV")
    piped = subprocess.run([*COMMAND, "aid", "-", "--output", "-"], input=given.getvalue(), capture_output=True).stdout
    np.testing.assert_allclose(soundfile.read(io.BytesIO(piped))[0], aided(audio), atol=1e-5)
    again = subprocess.run([*COMMAND, "locate", "-"], input=piped, capture_output=True, check=True).stdout.decode()
    assert f"of {len(audio) / RATE:.1f} s" in again


def test_demo_writes_the_clip_before_and_after(tmp_path):
    assert run("demo", "--output", tmp_path / "listen").returncode == 0
    before, after = (soundfile.read(tmp_path / "listen" / name)[0] for name in ("before.wav", "after.wav"))
    assert before.shape == after.shape == clip().shape
    assert sdr(clip(), before) > 20
    assert 0.1 < after.std() / before.std() < 0.7  # the noise, which is most of it, is turned down
