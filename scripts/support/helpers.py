"""Sounds, heads and files for the tests, made without the shared data."""

import csv
import os
import socket
import subprocess
import sys
from functools import cache

import numpy as np
import sofar
import soundfile
from scipy import signal

from rtloc.demo import CLIP, SPEECH
from rtloc.scenes.heads import Head

RATE = 16000
COMMAND = [sys.executable, "-m", "rtloc"]


def run(*arguments, env=None, **options):
    """The command, as a user runs it."""
    environment = os.environ | {"PYTHONUTF8": "1"} | (env or {})
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=environment, **{"timeout": 900} | options)


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def free_udp_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def assert_refused(result, *words):
    assert result.returncode != 0
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for word in words:
        assert word in result.stderr


@cache
def clip():
    """The demo clip: a talker at 50, -60 and 10 degrees under a louder noise."""
    audio = soundfile.read(CLIP, dtype="float32")[0]
    audio.flags.writeable = False
    return audio


@cache
def sentence(number=0):
    """Dry speech at 16 kHz, from scripts/make_demo_clip.py's voice."""
    return soundfile.read(SPEECH / f"{number}.flac", dtype="float32")[0]


def sphere(azimuth, rate=RATE):
    """(2, taps) of a ball of a head's size, which no model is trained on."""
    return signal.resample_poly(_ball().at(azimuth).astype(float), rate, RATE, axis=1)


_ball = cache(Head.sphere)


def at_ears(sound, azimuth, rms=0.05):
    """(frames, 2): a sound at the sphere's ears, with a trace of microphone noise."""
    ears = signal.fftconvolve(sound[None], sphere(azimuth), axes=1)[:, : len(sound)].T
    noise = np.random.default_rng(0).normal(0, 3e-3, ears.shape)
    return ((ears / ears.std() + noise) * rms).astype(np.float32)


def ring(count, diameter):
    """(count, 2) positions on a circle, counter-clockwise from ahead."""
    angles = 2 * np.pi * np.arange(count) / count
    return diameter / 2 * np.column_stack([np.cos(angles), np.sin(angles)])


def at_array(sound, azimuth, positions, elevation=0, noise=3e-3):
    """(frames, microphones): a plane wave at bare microphones, with a trace of microphone noise."""
    positions = np.pad(positions, ((0, 0), (0, 3 - np.shape(positions)[1])))
    azimuth, elevation = np.radians([azimuth, elevation])
    towards = [np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)]
    shifts = np.exp(2j * np.pi * np.outer(np.fft.rfftfreq(len(sound), 1 / RATE), positions @ towards / 343))
    heard = np.fft.irfft(np.fft.rfft(sound / sound.std())[:, None] * shifts, len(sound), axis=0)
    return (0.05 * (heard + np.random.default_rng(0).normal(0, noise, heard.shape))).astype(np.float32)


def talker(azimuth, number=0):
    return at_ears(sentence(number), azimuth)


def quiet(seconds):
    return np.random.default_rng(1).normal(0, 1.5e-4, (int(seconds * RATE), 2)).astype(np.float32)


def write_sofa(path, azimuths, impulses=None, rate=RATE, **entries):
    sofa = sofar.Sofa("SimpleFreeFieldHRIR")
    sofa.Data_IR = np.array([sphere(a, rate=rate) for a in azimuths]) if impulses is None else impulses
    sofa.Data_SamplingRate = rate
    sofa.SourcePosition = np.array([[azimuth % 360, 0, 1.5] for azimuth in azimuths], float)
    for name, value in entries.items():
        setattr(sofa, name, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    sofar.write_sofa(str(path), sofa)
    return path


def write_data_folder(root):
    rng = np.random.default_rng(0)
    for split in ("train", "val", "test"):
        for folder in ("speech", "maskers"):
            (root / folder / split / "some").mkdir(parents=True)
        for number in range(2):
            soundfile.write(root / "speech" / split / "some" / f"{number}.flac", sentence(number), RATE)
            noise = signal.lfilter([0.02], [1, -0.5 - 0.4 * number], rng.standard_normal(2 * RATE))
            soundfile.write(root / "maskers" / split / "some" / f"{number}.wav", noise, RATE)
        write_sofa(root / "heads" / split / "kemar_tuberlin.sofa", range(0, 360, 10))
    for name in ("val/booth", "test/anechoic", "test/room_d"):
        write_sofa(root / "rooms" / f"{name}.sofa", range(-60, 61, 5))
    return root
