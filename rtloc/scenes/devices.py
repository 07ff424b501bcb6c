"""What a recording device does to a scene: its responses, gains, codec and sample rate."""

import io

import numpy as np
import soundfile
from scipy import signal

from rtloc.grid import RATE, Floats
from rtloc.scenes.synthesis import equalise


def through_codec(sound: Floats, subtype: str, compression: float) -> Floats:
    """Encode (2, samples) as "OPUS" or "VORBIS", with a `compression` from 0 to 1, and decode it again."""
    scale = np.float32(2 * np.abs(sound).max() + 1e-9)
    file = io.BytesIO()
    soundfile.write(file, sound.T / scale, RATE, subtype, format="OGG", compression_level=compression)
    file.seek(0)
    return scale * soundfile.read(file, sound.shape[1], dtype="float32", fill_value=0)[0].T


def coloured_by_device(sound: Floats, rng: np.random.Generator) -> Floats:
    """Give a sound (channels, samples) the frequency responses and the gains of a random device."""
    if rng.random() < 0.3:
        sound = equalise(sound, rng, 4, rng.normal(0, 1.5))
    if rng.random() < 0.08:
        sound = signal.sosfilt(signal.butter(3, rng.uniform(100, 400), "highpass", fs=RATE, output="sos"), sound)
    if rng.random() < 0.08:
        sound = signal.sosfilt(signal.ellip(10, 0.5, 80, rng.uniform(3300, 7500), fs=RATE, output="sos"), sound)
    if rng.random() < 0.25:
        sound = sound * 10 ** (rng.normal(0, 1.4, (len(sound), 1)) / 20)
    if rng.random() < 0.1:  # each microphone has a response of its own
        sound = np.array([equalise(channel, rng, 1) for channel in sound])
    return sound.astype(np.float32)


def record(sound: Floats, rng: np.random.Generator) -> tuple[Floats, int]:
    """Imitate a random device. Returns the recorded sound (channels, samples) and its sample rate."""
    sound = coloured_by_device(sound, rng)
    if len(sound) == 2 and rng.random() < 0.06:
        sound = through_codec(sound, rng.choice(["OPUS", "VORBIS"]), rng.uniform(0.8, 0.96))
    rate = int(rng.choice([RATE, 8_000, 12_000, 48_000], p=[0.88, 0.05, 0.02, 0.05]))
    sound = signal.resample_poly(sound.astype(np.float32), rate, RATE, axis=1)
    return sound * np.float32(10 ** (rng.uniform(-30, 10) / 20)), rate
