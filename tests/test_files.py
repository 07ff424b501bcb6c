"""Recordings as users really save them."""

import os
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from rtloc import RtlocError, locate
from tests.helpers import RATE, quiet, sentence, talker


@pytest.fixture(scope="module")
def expected():
    return locate(talker(30), RATE)


def save(path, audio, rate=RATE, **options):
    soundfile.write(os.fsencode(path) if os.name == "posix" else path, audio, rate, **options)
    return path


@pytest.mark.parametrize(
    ("container", "subtype"),
    [
        *(("WAV", subtype) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        *((container, "PCM_24") for container in ("WAVEX", "RF64", "W64", "FLAC", "AIFF", "CAF")),
        ("OGG", "VORBIS"),
        ("OGG", "OPUS"),
        ("MP3", "MPEG_LAYER_III"),
    ],
)
def test_every_format_gives_the_arrays_result(tmp_path, expected, container, subtype):
    result = locate(save(tmp_path / "talk", talker(30), format=container, subtype=subtype))
    assert len(result) == len(expected)
    assert result.overall_azimuth == pytest.approx(expected.overall_azimuth, abs=2.5)


@pytest.mark.parametrize("container", ["wav", "flac", "aiff", "ogg", "mp3", "w64"])
def test_file_written_through_a_pipe_is_read_to_its_end(tmp_path, ffmpeg, expected, container):
    source = save(tmp_path / "talk.wav", talker(30))
    piped = subprocess.run([ffmpeg, "-v", "error", "-i", source, "-f", container, "-"], capture_output=True, check=True)
    (tmp_path / "piped").write_bytes(piped.stdout)
    result = locate(tmp_path / "piped")
    assert len(expected) <= len(result) <= len(expected) + 12  # MP3 pads
    assert result.overall_azimuth == pytest.approx(expected.overall_azimuth, abs=2.5)


@pytest.mark.parametrize("container", ["WAV", "RF64", "FLAC", "AIFF", "OGG", "MP3"])
def test_recording_cut_short_is_read_as_far_as_it_goes(tmp_path, expected, container):
    path = save(tmp_path / "talk", np.tile(talker(30), (3, 1)), format=container)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 + 1])
    result = locate(path)
    assert 1.5 * len(expected) < len(result) < 2.2 * len(expected)
    assert result.overall_azimuth == pytest.approx(expected.overall_azimuth, abs=2.5)


def test_damage_in_the_middle_is_not_taken_for_the_end(tmp_path):
    path = save(tmp_path / "talk.flac", np.tile(talker(30), (5, 1)))
    content = bytearray(path.read_bytes())
    content[100_000:101_000] = bytes(1000)
    path.write_bytes(content)
    with pytest.raises(RtlocError, match="is damaged"):
        locate(path)


def test_header_that_was_never_finished_is_named(tmp_path):
    path = save(tmp_path / "talk.wav", talker(30))
    content = bytearray(path.read_bytes())
    content[4:8], content[40:44] = (36).to_bytes(4, "little"), bytes(4)
    path.write_bytes(content)
    with pytest.raises(RtlocError, match="header that says it is empty"):
        locate(path)


NAMES = ["with space.WAV", "küche 会議.wav", "-", "[red]x.flac.txt"]


@pytest.mark.parametrize("name", [*NAMES, os.fsdecode(b"caf\xe9.wav"), "a\nb"] if sys.platform == "linux" else NAMES)
def test_any_file_name_serves(tmp_path, monkeypatch, expected, name):
    save(tmp_path / name, talker(30), format="WAV", subtype="FLOAT")
    monkeypatch.chdir(tmp_path)
    np.testing.assert_allclose(locate(name).posterior, expected.posterior, atol=1e-3)


def test_channels_are_chosen_from_one(tmp_path, expected):
    ears = talker(30)
    path = save(tmp_path / "six.wav", np.column_stack([0 * ears, ears[:, 1], sentence(), ears[:, 0], sentence()]))
    assert locate(path, channels=(5, 3)).overall_azimuth == pytest.approx(expected.overall_azimuth, abs=0.5)
    assert locate(path, channels=(3, 5)).overall_azimuth == pytest.approx(-expected.overall_azimuth, abs=3)
    for channels in ((0, 1), (1, 7), (3, 3)):
        with pytest.raises(RtlocError, match="channels 1 to 6"):
            locate(path, channels=channels)


def dithered(audio):
    return np.concatenate([np.zeros((RATE, 2)), audio]) + np.random.default_rng(0).normal(
        0, 2e-5, (RATE + len(audio), 2)
    )


@pytest.mark.parametrize(
    ("audio", "words"),
    [
        (sentence(), "only one channel"),
        (np.tile(talker(30), 3), "has 6 channels. Choose the left and right ear"),
        (sentence()[:, None] * [1, 1], "identical channels"),
        (dithered(sentence()[:, None] * [1, 0.4]), "identical channels"),
        (talker(30) * [1, 0], r"silent channel, number 2 \(the right ear\)"),
        (dithered(talker(30) * [0, 1] + [0.1, 0]), r"silent channel, number 1 \(the left ear\)"),
        (np.zeros((0, 2)), "no samples"),
    ],
)
def test_file_without_a_direction_is_refused_with_the_cause(tmp_path, audio, words):
    with pytest.raises(RtlocError, match=words):
        locate(save(tmp_path / "bad.wav", audio))


def test_file_that_is_faulty_only_in_part_is_served(tmp_path):
    result = locate(save(tmp_path / "late.wav", np.concatenate([sentence()[:, None] * [1, 1], talker(30)])))
    assert set(result.condition) == {"identical", "ok"}
    assert result.overall_azimuth == pytest.approx(30, abs=5)


def test_silent_file_has_no_talker(tmp_path):
    for audio in (np.zeros((RATE, 2)), quiet(1)):
        assert not locate(save(tmp_path / "silent.wav", audio)).active.any()


def test_what_is_not_a_recording_is_named(tmp_path):
    (tmp_path / "notes.wav").write_text("not audio")
    (tmp_path / "bytes.raw").write_bytes(bytes(1000))
    (tmp_path / "empty.wav").touch()
    save(tmp_path / "slow.wav", talker(30), 4000)
    causes = {"notes.wav": "not audio", "bytes.raw": "not audio", "empty.wav": "not audio", "slow.wav": "4000 Hz"}
    for name, words in (causes | {"nowhere.wav": "does not exist", ".": "is a folder"}).items():
        with pytest.raises(RtlocError, match=words):
            locate(tmp_path / name)


def test_offline_method_gives_a_long_file_the_arrays_result(tmp_path):
    audio = np.tile(talker(30), (8, 1))
    path = save(tmp_path / "long.wav", audio, subtype="FLOAT")
    by_name, by_array = locate(path, method="nmf-offline"), locate(audio, RATE, method="nmf-offline")
    np.testing.assert_allclose(by_name.posterior, by_array.posterior, atol=1e-3)
