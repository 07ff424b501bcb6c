"""Recordings as users really save them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from rtloc import RtlocError, locate
from rtloc.demo import CLIP
from rtloc.io.audio import read_audio
from rtloc.io.decoder import open_audio
from scripts.support.helpers import COMMAND, RATE, assert_refused, clip, quiet, run, sentence, talker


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


def convert(ffmpeg, source, target, *options):
    subprocess.run([ffmpeg, "-v", "error", "-i", source, *options, target], check=True)
    return target


def test_mp3_that_was_cut_through_a_pipe_is_read_whole(tmp_path, ffmpeg):
    command = [ffmpeg, "-v", "error", "-ss", "3", "-i", CLIP, "-q:a", "2", "-f", "mp3", "-"]
    (tmp_path / "x.mp3").write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    assert len(locate(tmp_path / "x.mp3")) == pytest.approx(len(clip()) // 160 - 300, abs=12)


@pytest.mark.parametrize("suffix", ["mp3", "ogg", "opus", "aac", "flac", "webm", "wav", "aiff", "m4a"])
def test_joined_files_are_read_whole_or_refused_by_name(tmp_path, ffmpeg, caplog, suffix):
    sources = [save(tmp_path / f"{azimuth}.w64", talker(azimuth)) for azimuth in (30, -40)]
    path = tmp_path / f"joined.{suffix}"
    path.write_bytes(b"".join(convert(ffmpeg, each, each.with_suffix(path.suffix)).read_bytes() for each in sources))
    if suffix in ("wav", "aiff", "m4a"):
        with pytest.raises(RtlocError, match=f"joined.{suffix} is several files joined"):
            locate(path)
        return
    alone = [locate(each).overall_azimuth for each in sources]
    result, hops = locate(path), len(talker(30)) // 160
    assert 2 * hops <= len(result) <= 2 * hops + 30
    assert [result[:hops].overall_azimuth, result[-hops:].overall_azimuth] == pytest.approx(alone, abs=2.5)
    assert not caplog.text


@pytest.mark.parametrize("suffix", ["mp3", "ogg"])
@pytest.mark.parametrize("change", [["-ar", "44100"], ["-ac", "1"]])
def test_joined_files_of_unlike_formats_are_refused_by_name(tmp_path, ffmpeg, suffix, change):
    parts = [convert(ffmpeg, CLIP, tmp_path / f"{n}.{suffix}", *options) for n, options in enumerate(([], change))]
    (tmp_path / "joined").write_bytes(b"".join(part.read_bytes() for part in parts))
    with pytest.raises(RtlocError, match="unlike"):
        locate(tmp_path / "joined")


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("stated_frames", [0, 1, 10_000, 40_001])
def test_wav_whose_header_gives_less_than_it_holds_is_read_whole(tmp_path, subtype, stated_frames):
    path = save(tmp_path / "talk.wav", 3 * clip(), subtype=subtype)
    whole, content = soundfile.read(path, dtype="float32")[0], bytearray(path.read_bytes())
    start = content.index(b"data") + 8
    size = stated_frames * ((len(content) - start) // len(whole))
    content[4:8], content[start - 4 : start] = (start - 8 + size).to_bytes(4, "little"), size.to_bytes(4, "little")
    path.write_bytes(content)
    np.testing.assert_array_equal(read_audio(path)[0], whole)


TRAILERS = {
    "chunks": b"LIST\x04\0\0\0INFO" + b"_PMX\x03\0\0\0abc\0" + b"id3 " + (99_999).to_bytes(4, "little") + b"x" * 99_999,
    "tag": b"TAG" + b"title".ljust(125),
}


@pytest.mark.parametrize("trailer", TRAILERS)
@pytest.mark.parametrize(
    ("channels", "frames", "subtype"), [(2, 4096, "PCM_16"), (3, 5001, "PCM_24"), (2, 1023, "FLOAT")]
)
def test_metadata_after_a_wavs_audio_is_not_taken_for_sound(tmp_path, trailer, channels, frames, subtype):
    path = save(tmp_path / "talk.wav", np.resize(clip(), (frames, channels)), subtype=subtype)
    whole = soundfile.read(path, dtype="float32")[0]
    path.write_bytes(path.read_bytes() + TRAILERS[trailer])
    np.testing.assert_array_equal(read_audio(path)[0], whole)


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
def test_wav_from_soxs_pipe_is_read_past_2_gb(tmp_path):
    sox = shutil.which("sox") or pytest.skip("needs sox")
    command = f"{sox} -t raw -r 16000 -e float -b 32 -c 2 - -t wav -".split()
    header = subprocess.run(command, input=b"", capture_output=True, check=True).stdout
    with (tmp_path / "long.wav").open("wb") as file:
        file.write(header)
        file.seek(2**31, os.SEEK_CUR)
        file.write(clip().tobytes())
    with open_audio(tmp_path / "long.wav") as decoder:
        frames, last = 0, None
        for last in decoder.pieces():
            frames += len(last)
    assert frames == 2**28 + len(clip())
    np.testing.assert_array_equal(last, clip()[-len(last) :])


def test_aiff_whose_header_gives_less_than_it_holds_is_refused_by_name(tmp_path):
    path = save(tmp_path / "talk.aiff", clip()[:RATE])
    path.write_bytes(path.read_bytes() + (clip()[RATE:] * 32767).astype(">i2").tobytes())
    with pytest.raises(RtlocError, match="more audio than its header says"):
        locate(path)


def test_sound_that_an_ogg_file_lacks_is_silence_with_a_warning(tmp_path, ffmpeg, caplog):
    path = convert(ffmpeg, CLIP, tmp_path / "talk.ogg")
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 100] = bytes(100)
    path.write_bytes(content)
    assert len(locate(path)) == pytest.approx(len(clip()) // 160, abs=3)
    assert "talk.ogg lacks" in caplog.text


PHONES = {
    "memo.m4a": ["-ar", "48000", "-b:a", "128k"],
    "lossless.m4a": ["-c:a", "alac"],
    "camera.mp4": ["-f", "lavfi", "-i", "color=s=64x64:r=5", "-shortest", "-ar", "48000", "-b:a", "192k"],
    "camera.mov": ["-f", "lavfi", "-i", "color=s=64x64:r=5", "-shortest", "-ar", "44100", "-b:a", "160k"],
    "browser.webm": ["-c:a", "libopus", "-b:a", "128k"],
}


@pytest.mark.parametrize("name", PHONES)
def test_real_recording_is_located_also_as_a_phone_saves_it(data, tmp_path, ffmpeg, name):
    for source in sorted(data.glob("recordings/locata-*.flac")):
        time, azimuth, speech = np.loadtxt(source.with_suffix(".tsv"), skiprows=1).T
        for path in (source, convert(ffmpeg, source, tmp_path / f"{source.stem}-{name}", *PHONES[name])):
            result = run("locate", path, "--format", "jsonl")
            hops = [json.loads(line) for line in result.stdout.splitlines()]
            assert (result.stderr, {hop["condition"] for hop in hops}) == ("", {"ok"})
            assert hops[-1]["time"] == pytest.approx(soundfile.info(source).duration, abs=0.1)
            spoken = [hop for hop in hops if np.interp(hop["time"], time, speech) > 0.5]
            errors = [hop["azimuth"] - np.interp(hop["time"], time, azimuth) for hop in spoken if hop["active"]]
            assert len(errors) > 0.85 * len(spoken)
            assert np.mean(np.abs(errors) <= 10) > 0.9


def test_video_without_sound_is_named(tmp_path, ffmpeg):
    subprocess.run([ffmpeg, "-v", "error", "-f", "lavfi", "-i", "color=s=64x64:d=1", tmp_path / "mute.mp4"], check=True)
    with pytest.raises(RtlocError, match="no sound track"):
        locate(tmp_path / "mute.mp4")


@pytest.mark.parametrize("suffix", ["wav", "flac", "m4a", "webm"])
@pytest.mark.parametrize("command", [["locate"], ["aid", "--output", "out.wav"], ["separate", "--output", "out"]])
def test_dash_is_standard_input(tmp_path, ffmpeg, command, suffix):
    path = convert(ffmpeg, CLIP, tmp_path / f"talk.{suffix}", "-b:a", "96k")
    results = []
    for name, folder in (("-", tmp_path / "piped"), (path, tmp_path / "named")):
        folder.mkdir()
        result = subprocess.run([*COMMAND, *command, name], input=path.read_bytes(), capture_output=True, cwd=folder)
        assert (result.returncode, result.stderr) == (0, b"")
        results.append([result.stdout.splitlines()[1:], *(each.read_bytes() for each in sorted(folder.rglob("*.*")))])
    assert results[0] == results[1]
    assert any(results[0])


def test_folder_or_pattern_stands_for_its_audio_files(tmp_path):
    (tmp_path / "in" / "deeper").mkdir(parents=True)
    names = {"a.flac": 30, "a.wav": -40, "deeper/b.WAV": 10}
    for name, azimuth in names.items():
        save(tmp_path / "in" / name, talker(azimuth) + 0.5 * np.resize(talker(70, 1), talker(0).shape))
    for name in ("notes.txt", "._a.wav"):
        (tmp_path / "in" / name).write_text("not audio")
    for argument, expected in (("in", list(names)), ("in/*.wav", ["a.wav"])):
        lines = run("locate", argument, "--format", "jsonl", cwd=tmp_path).stdout.splitlines()
        files = list(dict.fromkeys(json.loads(line)["file"] for line in lines))
        assert files == [str(Path("in", name)) for name in expected]
    assert_refused(run("locate", "in/*.mp3", cwd=tmp_path), "does not exist")

    for command, results in (
        ("aid", ["a.flac.wav", "a.wav.wav", "deeper/b.wav"]),
        ("separate", ["a.flac/source-2.wav", "a.wav/source-2.wav", "deeper/b/source-2.wav"]),
    ):
        assert run(command, "in", "--output", command, cwd=tmp_path).returncode == 0
        assert [soundfile.info(tmp_path / command / name).frames for name in results] == [len(talker(0))] * 3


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
        (np.tile(talker(30), 3), "has 6 channels.*--microphones respeaker-usb"),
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
