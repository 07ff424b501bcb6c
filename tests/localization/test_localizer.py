"""The engine's contracts."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba.core import event
from scipy import signal

import rtloc
from rtloc import Estimates, Localizer, RtlocError, locate
from scripts.support.helpers import RATE, at_array, at_ears, clip, quiet, ring, sentence, talker

CAUSAL = ["tracker", "nmf", "apab", "unweighted"]
ALL = [*CAUSAL, "nmf-offline"]


def stream(localizer, audio, cuts):
    return Estimates.concatenate(localizer.process(block) for block in np.split(audio, cuts))


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("side", [1, -1], ids=["left", "right"])
def test_talker_on_the_left_has_positive_azimuth(method, side):
    result = locate(talker(30 * side), RATE, method=method)
    assert result.overall_azimuth == pytest.approx(30 * side, abs=5)
    assert np.median(result.azimuth[result.active]) == pytest.approx(30 * side, abs=5)
    assert result.active[20:-20].mean() > 0.9


def test_talker_behind_is_reported_at_the_mirror_angle():
    assert locate(talker(150), RATE).overall_azimuth == pytest.approx(30, abs=5)


@pytest.mark.parametrize("method", ["tracker", "nmf"])
def test_azimuth_is_finer_than_the_grid(method):
    found = [locate(talker(azimuth), RATE, method=method).overall_azimuth for azimuth in np.arange(10, 21, 2.5)]
    assert (np.diff(found) > 0).all()


@pytest.mark.parametrize("method", CAUSAL)
def test_result_has_the_documented_shapes_and_ranges(method):
    result = locate(np.concatenate([np.zeros((1600, 2)), clip()[:40_000]]), RATE, method=method)
    np.testing.assert_allclose(result.time, np.arange(1, 261) / 100)
    assert result.posterior.shape == (260, len(rtloc.AZIMUTHS)) == (260, 37)
    assert result.talkers.shape == (260, 3)
    np.testing.assert_allclose(result.posterior.sum(axis=1), 1, atol=1e-4)
    first = result.active.argmax()
    assert first >= 10
    assert np.isnan(result.azimuth[:first]).all()
    assert not result.confidence[:first].any()
    assert (abs(result.azimuth[first:]) <= 90).all()
    assert ((result.confidence >= 0) & (result.confidence <= 1)).all()
    assert set(result.condition) == {"ok"}
    if method != "tracker":
        assert np.isnan(result.talkers[:, 1:]).all()


@pytest.mark.parametrize("method", CAUSAL)
@given(rate=st.sampled_from([8000, 16000, 22050, 44100, 48000]), cuts=st.lists(st.integers(0, 30_000), max_size=12))
def test_block_size_does_not_matter(method, rate, cuts):
    audio = signal.resample_poly(clip()[8000:28_000], rate, RATE)
    whole, pieces = locate(audio, rate, method=method), stream(Localizer(rate, method=method), audio, sorted(cuts))
    np.testing.assert_array_equal(pieces.time, whole.time)
    np.testing.assert_allclose(pieces.posterior, whole.posterior, atol=1e-3)


@pytest.mark.parametrize("size", [1, 160, 4096])
def test_even_blocks_give_the_same_result(size):
    audio = clip()[8000:24_000]
    pieces = stream(Localizer(RATE), audio, range(size, len(audio), size))
    np.testing.assert_allclose(pieces.posterior, locate(audio, RATE).posterior, atol=1e-3)


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 48000])
def test_each_hop_comes_with_its_last_sample(rate):
    localizer = Localizer(rate)
    counts = [len(localizer.process(np.ones((1, 2)))) for _ in range(rate // 20 + 1)]
    np.testing.assert_array_equal(np.flatnonzero(counts) + 1, np.ceil(np.arange(1, 6) * rate / 100))


@pytest.mark.parametrize("method", CAUSAL)
@pytest.mark.parametrize("rate", [16000, 44100])
def test_nothing_looks_ahead(method, rate):
    audio = signal.resample_poly(clip()[:32_000], rate, RATE)
    changed = np.concatenate([audio[:rate], audio[rate:, ::-1] * 30])
    first, second = (locate(x, rate, method=method).posterior for x in (audio, changed))
    np.testing.assert_array_equal(first[:100], second[:100])
    assert abs(first[100:] - second[100:]).max() > 0.05


@pytest.mark.parametrize("rate", [8000, 16000, 48000])
def test_a_sound_shows_within_the_declared_latency(rate):
    localizer, waits = Localizer(rate, method="unweighted"), []
    for onset in range(rate // 10, rate // 10 + rate // 100, rate // 1000):
        audio = np.zeros((rate // 5, 2))
        audio[onset:] = np.random.default_rng(0).normal(0, 0.1, (len(audio) - onset, 2))
        localizer.reset()
        result = localizer.process(audio)
        waits.append(result.time[np.ptp(result.posterior, axis=1) > 0][0] - onset / rate)
    assert localizer.latency - 0.003 < max(waits) <= localizer.latency + 1e-9 < 0.013


CHANGES = {
    "-65 dBFS": lambda x: x / x.std() * 10 ** (-65 / 20),
    "full scale": lambda x: x / abs(x).max(),
    "offset": lambda x: x * 0.1 + [0.5, -0.3],
    "float16": lambda x: x.astype(np.float16),
    "big-endian": lambda x: x.astype(">f8"),
    "int16": lambda x: (x * 32767).astype(np.int16),
    "int32": lambda x: (x * 2**31).astype(np.int32),
    "uint8": lambda x: (x / abs(x).max() * 127 + 128.5).astype(np.uint8),
    "column-major": np.asfortranarray,
    "list": lambda x: x.tolist(),
}


@pytest.mark.parametrize("method", ["tracker", "nmf"])
@pytest.mark.parametrize("change", CHANGES)
def test_level_offset_and_sample_type_leave_the_azimuth(method, change):
    result, clean = (locate(x, RATE, method=method) for x in (CHANGES[change](talker(-40)), talker(-40)))
    assert result.overall_azimuth == pytest.approx(clean.overall_azimuth, abs=2.5)
    assert result.active.mean() > 0.8


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("rate", [8000, 11025, 44100, 48000, 192000])
def test_sample_rate_leaves_the_azimuth(method, rate):
    result = locate(signal.resample_poly(talker(35), rate, RATE), rate, method=method)
    assert result.overall_azimuth == pytest.approx(locate(talker(35), RATE, method=method).overall_azimuth, abs=5)


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("rate", [16000, 48000])
def test_samples_that_are_not_numbers_count_as_zeros(method, rate):
    zeroed = signal.resample_poly(talker(30), rate, RATE)
    broken = zeroed.copy()
    for start, value in ((0, np.nan), (5000, np.inf), (9000, -np.inf)):
        zeroed[start : start + 300, 0], broken[start : start + 300, 0] = 0, value
    np.testing.assert_array_equal(*(locate(x, rate, method=method).posterior for x in (broken, zeroed)))


@pytest.mark.parametrize("method", CAUSAL)
def test_absurd_samples_do_not_poison_the_state(method):
    burst = np.random.default_rng(0).normal(0, 1e30, (200, 2)).astype(np.float32)
    result = locate(np.concatenate([talker(-30), burst, *[talker(30)] * 12]), RATE, method=method)
    assert np.isfinite(result.posterior).all()
    assert result[-200:].overall_azimuth == pytest.approx(30, abs=5)


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("value", [0.0, 0.25, np.nan])
def test_silence_is_no_talker(method, value):
    result = locate(np.full((RATE, 2), value), RATE, method=method)
    assert not result.active.any()
    assert not result.confidence.any()
    assert np.isnan([result.overall_azimuth, *result.azimuth, *result.talkers.ravel()]).all()
    assert set(result.condition) == {"ok"}


@pytest.mark.parametrize("method", CAUSAL)
def test_azimuth_is_held_in_a_pause(method):
    result = locate(np.concatenate([talker(30), np.zeros((3 * RATE, 2))]), RATE, method=method)[-150:]
    assert not result.active.any()
    assert len(set(result.azimuth)) == 1
    assert result.azimuth[0] == pytest.approx(30, abs=5)


def test_returned_arrays_are_not_overwritten():
    localizer = Localizer(RATE)
    first = localizer.process(clip()[16_000:16_160])
    kept = first.posterior.copy(), first.time.copy()
    localizer.process(clip()[16_160:16_320])
    localizer.reset()
    localizer.process(clip()[:20_000])
    np.testing.assert_equal((first.posterior, first.time), kept)


@pytest.mark.parametrize("method", CAUSAL)
def test_reset_forgets_everything(method):
    localizer = Localizer(44100, method=method)
    first = localizer.process(clip()[:50_001])
    localizer.reset()
    again = localizer.process(clip()[:50_001])
    np.testing.assert_equal((again.time, again.posterior, again.talkers), (first.time, first.posterior, first.talkers))


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize(
    ("gains", "condition"), [((1, 1), "identical"), ((1, 0.3), "identical"), ((1, -1), "identical"), ((0, 1), "silent")]
)
def test_channels_without_a_direction_are_never_confident(method, gains, condition):
    result = locate(sentence()[:, None] * gains, RATE, method=method)
    assert set(result.condition[5:]) == {condition}
    assert not result.active.any()
    assert not result.confidence.any()
    assert np.isnan(result.overall_azimuth)


def test_dead_microphone_that_still_hisses_is_silent():
    result = locate(talker(30) * [1, 0] + quiet(len(talker(30)) / RATE), RATE)
    assert set(result.condition[30:]) == {"silent"}
    assert not result.active[30:].any()


@pytest.mark.parametrize(("gains", "condition"), [([[1, 1], [0, 0]], "identical"), ([[1, 0], [0, 0]], "silent")])
def test_channel_fault_in_mid_stream_shows_at_once_and_clears(gains, condition):
    good = talker(30)[:32_000]
    result = locate(np.concatenate([good, good @ gains, good]), RATE)
    assert set(result.condition[:200]) == set(result.condition[430:]) == {"ok"}
    assert set(result.condition[210:400]) == {condition}
    assert not result.confidence[210:400].any()
    assert result[450:].overall_azimuth == pytest.approx(30, abs=5)


@pytest.mark.parametrize("rate", [16000, 48000])
def test_gated_speech_is_not_taken_for_identical_channels(rate):
    audio = signal.resample_poly(talker(30), rate, RATE)
    assert set(locate(audio * (np.arange(len(audio)) % (rate // 2) < rate // 4)[:, None], rate).condition) == {"ok"}


def test_symmetric_head_is_served_without_the_channel_check():
    result = locate(sentence()[:, None] * [1, 1], RATE, check_channels=False)
    assert result.overall_azimuth == pytest.approx(0, abs=2.5)
    assert result.active.mean() > 0.8


def test_nmf_finds_a_talker_where_unweighted_finds_the_masker():
    speech = np.tile(sentence(), 2)
    noise = signal.lfilter([1], [1, -0.9], np.random.default_rng(0).standard_normal(len(speech)))
    audio = at_ears(speech, 30) + at_ears(noise, -40)
    assert locate(audio, RATE, method="unweighted").overall_azimuth == pytest.approx(-40, abs=6)
    for method in ("nmf", "nmf-offline", "apab"):
        assert locate(audio, RATE, method=method).overall_azimuth == pytest.approx(30, abs=5)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Localizer(7999), "8000 to 192000"),
        (lambda: Localizer(44100.5), "whole number"),
        (lambda: Localizer(float("nan")), "sample rate"),
        (lambda: Localizer(method="best"), "Choose one of: tracker"),
        (lambda: Localizer(method="nmf-offline"), "rtloc.locate"),
        (lambda: Localizer().process(np.zeros((2, 480))), r"\(frames, 2\)"),
        (lambda: Localizer().process(np.zeros(480)), r"\(frames, 2\)"),
        (lambda: Localizer().process(np.zeros((480, 2), np.int64)), "int64"),
        (lambda: Localizer().process(np.zeros((480, 2), complex)), "complex"),
        (lambda: locate(np.zeros((480, 2))), "sample rate"),
        (lambda: locate(np.zeros((0, 3)), RATE), r"\(frames, 2\)"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(RtlocError, match=words):
        call()


def test_too_little_audio_gives_no_hops():
    for frames in (0, 159):
        result = locate(np.ones((frames, 2)), RATE)
        assert result.posterior.shape == (0, 37)
        assert np.isnan(result.overall_azimuth)


def compiles_nothing_after_construction():
    """Run in a process of its own, where no other test has loaded the kernels."""
    for method in CAUSAL:
        localizer = Localizer(44100, method=method)
        with event.install_recorder("numba:compiler_lock") as recorder:
            for block in (clip()[:9000], clip()[:9000:2], clip()[:441].astype(float), np.ones((30_000, 2), np.int16)):
                _ = localizer.process(block).overall_azimuth  # reading it runs a kernel too
        assert not recorder.buffer
        for microphones in (None, 0.1, "respeaker-usb", "behind-the-ear"):
            localizer = Localizer(44100, method=method, microphones=microphones)
            channels = localizer.microphones.channel_count if microphones else 2
            audio = at_array(sentence(), 40, ring(channels, 0.06))
            one_dead = audio * (np.arange(channels) != 1)
            with event.install_recorder("numba:compiler_lock") as recorder:
                for block, yaw in ((audio, None), (audio[:441], 0), (audio, 60), (one_dead, 90.5)):
                    _ = localizer.process(block, yaw=yaw).overall_bearing
            assert not recorder.buffer, (method, microphones)


def test_no_kernel_is_compiled_or_loaded_in_mid_stream(pytestconfig):
    code = "from tests.localization.test_localizer import compiles_nothing_after_construction as check; check()"
    assert subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath).returncode == 0
