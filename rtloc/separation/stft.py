"""The STFT that separation works on, at the input's own sample rate, and its inverse. Here a frame is an STFT frame."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from rtloc.grid import RATE, Floats

type Spectra = NDArray[np.complex64]
"""(..., 2 ears, bins, frames)."""
OVERLAP = 4


class Stft:
    """Hann windows that last as long as `size` samples at 16 kHz, and overlap by three quarters."""

    def __init__(self, size: int, sample_rate: int) -> None:
        self.hop = fft.next_fast_len(round(size * sample_rate / RATE / OVERLAP))
        self.size = OVERLAP * self.hop
        self.sample_rate = sample_rate
        self.lead = self.size - self.hop
        """Samples by which the first frame starts before the audio."""
        self.window = np.hanning(self.size + 1)[:-1].astype(np.float32)
        everything = fft.rfftfreq(self.size, 1 / sample_rate)
        self.frequencies = everything[everything <= RATE / 2]
        """The frequencies of the bins that are modelled, in Hz."""

    def count(self, length: int) -> int:
        """How many frames a sound of `length` samples gives."""
        return -(-length // self.hop) + OVERLAP - 1

    def times(self, frames: int) -> Floats:
        """The middle of each frame, in seconds."""
        return (np.arange(frames) * self.hop - self.lead + self.size / 2) / self.sample_rate

    def _frames(self, samples: Floats) -> Spectra:
        frames = np.lib.stride_tricks.sliding_window_view(samples, self.size, axis=1)[:, :: self.hop]
        return np.ascontiguousarray(fft.rfft(frames * self.window).mT)

    def analyse(self, audio: Floats) -> Spectra:
        """The spectra of a whole sound (frames, 2)."""
        return next(self.blocks([audio], len(audio) + OVERLAP, 0))[0]

    def samples_for_two_blocks(self, frames: int, margin: int) -> int:
        """Find the length of the shortest sound that `blocks` splits."""
        return (frames + max(frames // 2, margin)) * self.hop

    def blocks(self, pieces: Iterable[Floats], frames: int, margin: int) -> Iterator[tuple[Spectra, slice]]:
        """Yield the spectra of a stream of audio block by block, each with the slice of its frames that are new.

        A block has `frames` new frames, and a `margin` of context on each side. The last block may be longer or
        shorter, so that the stream does not end with a very short block.
        """
        waiting = [np.zeros((2, self.lead), np.float32)]
        count = 0
        before = 0
        for piece in pieces:
            waiting.append(piece.T)
            count += len(piece)
            while count >= before * self.hop + self.samples_for_two_blocks(frames, margin):
                samples = np.concatenate(waiting, axis=1) if len(waiting) > 1 else waiting[0]
                end = before + frames
                yield self._frames(samples[:, : self.lead + (end + margin) * self.hop]), slice(before, end)
                waiting = [samples[:, (end - margin) * self.hop :]]
                count -= (end - margin) * self.hop
                before = margin
        waiting.append(np.zeros((2, self.lead + -count % self.hop), np.float32))
        yield self._frames(np.concatenate(waiting, axis=1)), slice(before, None)


class Synthesis:
    """The inverse STFT by overlap and add, for a sound of `length` samples."""

    def __init__(self, stft: Stft, length: int) -> None:
        self._stft = stft
        self._length = length
        self._position = -stft.lead
        self._tail: Floats | float = 0.0

    def add(self, spectra: Spectra) -> Floats:
        """The audio (..., frames, 2) that the next spectra complete."""
        stft, position = self._stft, self._position
        frames = fft.irfft(spectra.mT, stft.size) * (stft.window / 1.5)  # the squared windows add up to 1.5
        outer = frames.shape[:-2]
        done = frames.shape[-2] * stft.hop
        sound = np.zeros((*outer, done + stft.lead), np.float32)
        sound[..., : stft.lead] = self._tail
        for start in range(0, stft.size, stft.hop):
            sound[..., start : start + done] += frames[..., start : start + stft.hop].reshape(*outer, -1)
        self._tail = sound[..., done:]
        self._position = position + done
        return sound[..., max(-position, 0) : min(max(self._length - position, 0), done)].mT


def squared(values: Spectra) -> Floats:
    """The squared magnitudes."""
    return np.square(values.real) + np.square(values.imag)


def power_of(spectra: Spectra) -> Floats:
    """Each unit's power (..., bins, frames), summed over the ears."""
    return squared(spectra).sum(axis=-3)
