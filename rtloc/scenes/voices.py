"""Imitations of whispering, shouting and singing, made from ordinary speech. Few recordings of them are public."""

import numpy as np
from scipy import linalg, ndimage, signal

from rtloc.grid import HOP, RATE, Floats
from rtloc.scenes.synthesis import equalise, harmonics, log_uniform, wander

_SIZE = 512
_STRIDE = 128
_FREQUENCIES = np.maximum(np.fft.rfftfreq(_SIZE, 1 / RATE), 30)[:, None].astype(np.float32)
_LONGEST_STEPS = 6 * RATE // _STRIDE  # of a slowed sentence
_LPC_ORDER = 18


def _spectra(sound: Floats) -> np.ndarray:
    return signal.stft(sound.astype(np.float32), nperseg=_SIZE, noverlap=_SIZE - _STRIDE)[2]


def _envelope(speech: Floats, rng: np.random.Generator, scale: float) -> Floats:
    """Return the spectral envelope (bins, steps), without its harmonics, and with its formants `scale` times higher."""
    power = np.square(np.abs(_spectra(np.pad(speech, (0, _SIZE)))))
    smooth = ndimage.gaussian_filter1d(power, rng.uniform(2.2, 3.6), axis=0)
    return np.sqrt(smooth[np.minimum(np.arange(len(smooth)) / scale, len(smooth) - 1).round().astype(int)]) + 1e-9


def _excited(envelope: Floats, pitch: Floats | None, breath: float, rng: np.random.Generator) -> Floats:
    """Give an envelope a new source, as a channel vocoder does. Fricatives get noise, as all does with no `pitch`."""
    length = (envelope.shape[1] - 1) * _STRIDE
    source = _spectra(rng.standard_normal(length, np.float32))
    if pitch is not None:
        power = np.square(envelope)
        is_voiced = (power * (_FREQUENCIES < 2000)).sum(axis=0) > 0.5 * power.sum(axis=0)
        voice = _spectra(harmonics(rng, pitch[:length], 0, 0.1))
        source = np.where(is_voiced, voice + breath * (0.3 + _FREQUENCIES / 2000) * source, 0.6 * source)
    return signal.istft(source * envelope, nperseg=_SIZE, noverlap=_SIZE - _STRIDE)[1].astype(np.float32)


def _drawn_out(envelope: Floats, factor: float) -> Floats:
    """Make the vowels `factor` times as long and more even in level, and leave the consonants as they are."""
    level = np.sqrt(np.square(envelope[_FREQUENCIES[:, 0] < 1500]).sum(axis=0))
    loud = np.percentile(level, 90)
    vowel = np.minimum(level / (0.4 * loud), 1)
    even = envelope * np.maximum(level / loud, 0.2) ** -0.5
    ends = np.cumsum(1 + (factor - 1) * vowel**2)
    position = np.interp(np.arange(min(ends[-1], _LONGEST_STEPS)), ends, np.arange(len(ends)))
    below = position.astype(int)
    share = (position - below).astype(np.float32)
    return (1 - share) * even[:, below] + share * even[:, np.minimum(below + 1, len(ends) - 1)]


def whispered(speech: Floats, rng: np.random.Generator) -> Floats:
    """Replace the voice with noise, and take away the low frequencies that only the vocal folds give."""
    corner = log_uniform(rng, 400, 2000)
    slope = (_FREQUENCIES / np.hypot(_FREQUENCIES, corner)) ** rng.uniform(0.8, 2.5)
    envelope = _envelope(speech, rng, rng.uniform(1, 1.12)) ** rng.uniform(0.85, 1.25)
    return equalise(_excited(envelope * slope, None, 0, rng), rng, 3, rng.uniform(-1, 2))


def shouted(speech: Floats, rng: np.random.Generator) -> Floats:
    """Raise the pitch, draw out the vowels, and brighten the spectrum as a pressed voice does."""
    envelope = _drawn_out(_envelope(speech, rng, rng.uniform(1, 1.15)), rng.uniform(1, 2))
    length = envelope.shape[1] * _STRIDE
    pitch = log_uniform(rng, 190, 480) * np.exp(0.12 * wander(rng, length, 4) + 0.012 * wander(rng, length, 80))
    pressed = (_FREQUENCIES / np.hypot(_FREQUENCIES, 1200)) ** rng.uniform(0.5, 1.5)
    return _excited(envelope * pressed, pitch, rng.uniform(0.05, 0.3), rng)


def sung(speech: Floats, rng: np.random.Generator, quick: bool = False) -> Floats:
    """Hold the vowels, on a made-up tune with glides, vibrato and the unsteadiness of a voice.

    `quick` singing is that of much popular music, which is near speech in its pace and its pitch.
    """
    centre = log_uniform(rng, 100, 340 if quick else 520)
    envelope = _envelope(speech, rng, rng.uniform(0.92, 1.12))
    envelope = _drawn_out(envelope, log_uniform(rng, *((1.2, 2.5) if quick else (1.6, 10))))
    steps = envelope.shape[1]
    note_steps = log_uniform(rng, *((0.16, 0.4) if quick else (0.2, 0.9))) * RATE / _STRIDE
    starts = np.cumsum(rng.uniform(0.4, 1.6, int(3 * steps / note_steps) + 2)) * note_steps
    semitones = 7 * np.sin(np.cumsum(rng.integers(-4, 5, len(starts) + 1)) / 7)
    tune = ndimage.gaussian_filter1d(semitones.round()[np.searchsorted(starts, np.arange(steps))], rng.uniform(2, 7))
    length = steps * _STRIDE
    phase = 2 * np.pi * np.cumsum(rng.uniform(4.8, 6.6) + 0.4 * wander(rng, length, 2)) / RATE
    vibrato = rng.choice([0, 0.3, 1]) * rng.uniform(0.02, 0.07) * np.sin(phase) * (1 + 0.3 * wander(rng, length, 1.5))
    unsteady = rng.uniform(0.005, 0.02) * wander(rng, length, 7) + 0.004 * wander(rng, length, 70)
    pitch = centre * np.exp(np.repeat(tune, _STRIDE) * np.log(2) / 12 + vibrato + unsteady)
    return equalise(_excited(envelope, pitch, log_uniform(rng, 0.01, 0.15), rng), rng, 2, rng.uniform(-2, 2))


def whispered_by_lpc(speech: Floats, rng: np.random.Generator) -> Floats:
    """Drive each frame's linear predictor with noise. Evaluation uses this method, and training uses `whispered`."""
    window = np.hanning(3 * HOP)
    emphasised = np.pad(signal.lfilter([1, -0.95], 1, speech), (0, len(window)))
    result = np.zeros(len(emphasised))
    for start in range(0, len(speech), HOP):
        frame = emphasised[start : start + len(window)] * window
        lags = np.correlate(np.pad(frame, (0, _LPC_ORDER)), frame)
        lags[0] = lags[0] * (1 + 1e-5) + 1e-20
        predictor = np.r_[1, -linalg.solve_toeplitz(lags[:-1], lags[1:])]
        noise = rng.standard_normal(2 * len(window)) * np.sqrt(predictor @ lags / len(window))
        result[start : start + len(window)] += signal.lfilter([1], predictor, noise)[len(window) :] * window
    high_pass = signal.butter(2, 400, "highpass", fs=RATE, output="sos")
    return signal.sosfilt(high_pass, result[: len(speech)]).astype(np.float32)
