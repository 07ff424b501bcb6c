"""The sources of live audio: a device, or a file that is played in real time. They only deliver blocks."""

import atexit
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty
from typing import Any, NamedTuple

import numpy as np

from rtloc.dsp.samples import checked_rate
from rtloc.errors import RtlocError
from rtloc.geometry.channels import checked_channels
from rtloc.geometry.microphones import Microphones
from rtloc.grid import HOPS_PER_SECOND, Floats
from rtloc.io.audio import in_blocks, open_recording
from rtloc.io.bounded_queue import BoundedQueue
from rtloc.live.devices import Device, columns_for, portaudio

MIN_BLOCK = 16
MAX_BLOCK = 8192
BACKLOG_SECONDS = 30  # this much audio is queued for a stalled reader. Beyond that, even a recording has gaps
_POLL_SECONDS = 0.1
_START_TIMEOUT_SECONDS = 5.0
_TIMEOUT_SECONDS = 1.5  # a device that gives no audio for this long counts as disconnected
_CLOSING_SECONDS = 0.5


class Block(NamedTuple):
    """Audio (frames, channels), the number of frames that came before it, and when it came, by `time.perf_counter`."""

    audio: Floats
    start: int
    arrival: float


class Source:
    """The base of the sources. It holds the queue from the source's thread to the reader's."""

    def __init__(
        self,
        name: str,
        sample_rate: int,
        block_size: int | None,
        channels: tuple[int, ...] = (1, 2),
        microphones: Microphones | None = None,
    ) -> None:
        self.channels = channels
        """The channel numbers of the left and the right ear, or of the microphones."""
        self.microphones = microphones
        self.name = name
        self.sample_rate = checked_rate(sample_rate)
        self.block_size = round(self.sample_rate / HOPS_PER_SECOND) if block_size is None else block_size
        if not MIN_BLOCK <= self.block_size <= MAX_BLOCK:
            raise RtlocError(f"a block size of {block_size} is not supported. Give {MIN_BLOCK} to {MAX_BLOCK} frames")
        self.overflows = 0
        """How often the driver said that it had lost input."""
        self._queue = BoundedQueue[Block](BACKLOG_SECONDS * self.sample_rate // self.delivery_size)
        self._frames = 0
        self._stopping = False

    def __str__(self) -> str:
        return f"{self.name!r} at {self.sample_rate} Hz"

    @property
    def delivery_size(self) -> int:
        """The number of frames in each block that the reader gets."""
        return self.block_size

    def deliver(self, audio: Floats) -> None:
        """Pass a block to the reader. It is called on the source's thread, and never waits."""
        self._queue.offer(Block(audio, self._frames, time.perf_counter()))
        self._frames += len(audio)

    def blocks(self) -> Iterator[Block]:
        """Yield blocks as they come, until the source ends or is stopped. Errors of its thread are raised here."""
        waited = 0.0  # counts polls and not clock time, so that a machine's sleep does not look like a lost device
        while not self._stopping:
            try:
                block = self._queue.take(_POLL_SECONDS)
            except Empty:
                waited += _POLL_SECONDS
                if waited > (_TIMEOUT_SECONDS if self._frames else _START_TIMEOUT_SECONDS):
                    raise RtlocError(f"{self.name} gives no more audio. Check its cable and the sound server") from None
                continue
            except RtlocError:
                raise
            except Exception as error:
                raise RtlocError(f"the audio thread failed: {error!r}") from error
            waited = 0.0
            if block is None:
                self._stopping = True
            else:
                yield block

    def stop(self) -> None:
        """End `blocks`. Safe from any thread and from a signal handler."""
        self._stopping = True

    def start(self) -> None:
        """Start to deliver audio."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the source."""
        raise NotImplementedError


class DeviceSource(Source):
    """Some channels of an input device, at low latency."""

    def __init__(
        self,
        device: Device,
        channels: tuple[int, ...] | None,
        sample_rate: int | None,
        block_size: int | None,
        microphones: Microphones | None = None,
    ) -> None:
        if device.channels < 2:
            raise RtlocError(f"{device.name} is mono, and a direction takes two microphones. See: rtloc devices")
        channels = checked_channels(device.name, device.channels, channels, microphones)
        rate = device.sample_rate if sample_rate is None else sample_rate
        super().__init__(device.name, rate, block_size, channels, microphones)
        self._device = device
        self._columns = columns_for(channels)
        self._input_count = max(channels)
        self._stream: Any = None

    def _callback(self, audio: Floats, frames: int, times: object, status: Any) -> None:
        try:
            self.overflows += status.input_overflow
            self.deliver(audio[:, self._columns].copy())
        except BaseException as error:  # PortAudio would print it, and the reader would never know
            self._queue.end(error)

    @property
    def latency(self) -> float:
        """Seconds of buffering in the open stream, as the driver reports them. Drivers are often wrong."""
        return float(np.sum(self._stream.latency))

    def _open(self, all_channels: bool) -> Any:
        count = self._device.channels if all_channels else self._input_count
        settings = self.sample_rate, self.block_size, self._device.number, count, "float32", "low"
        return portaudio().InputStream(*settings, extra_settings=self._device.host_settings(), callback=self._callback)

    def start(self) -> None:
        sounddevice = portaudio()
        for all_channels in (False, True):  # some drivers open a device only with all of its channels
            try:
                self._stream = self._open(all_channels)
                self._stream.start()
                return
            except sounddevice.PortAudioError as error:
                failure = error.args[0].rpartition(": ")[2]
                self.close()
        advice = (
            f"Its own rate is {self._device.sample_rate} Hz" if "rate" in failure else "Another program may be using it"
        )
        raise RtlocError(f"cannot open {self.name}: {failure}. {advice}")

    def close(self) -> None:
        stream = self._stream
        self._stream = None
        if stream:
            # Once a JACK server has died, closing its stream never returns, and nor does PortAudio's own shutdown.
            closer = threading.Thread(target=stream.close, daemon=True)
            closer.start()
            closer.join(_CLOSING_SECONDS)
            if closer.is_alive():
                atexit.unregister(portaudio()._exit_handler)


class FileSource(Source):
    """A recording, delivered in real time."""

    def __init__(
        self,
        path: Path,
        channels: tuple[int, ...] | None,
        block_size: int | None,
        microphones: Microphones | None = None,
    ) -> None:
        with ExitStack() as stack:
            self._recording = stack.enter_context(
                open_recording(path, channels, check_channels=False, microphones=microphones)
            )
            recording = self._recording
            super().__init__(recording.name, recording.sample_rate, block_size, recording.channels, microphones)
            self._file = stack.pop_all()
        self._thread = threading.Thread(target=self._play, daemon=True)

    def _play(self) -> None:
        try:
            begun = time.perf_counter()
            for piece in in_blocks(self._recording.pieces(), self.block_size):
                time.sleep(max(begun + (self._frames + len(piece)) / self.sample_rate - time.perf_counter(), 0))
                if self._stopping:
                    break
                self.deliver(piece)
            self._queue.end()
        except BaseException as error:
            self._queue.end(error)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self.stop()
        with suppress(RuntimeError):  # raised if the thread never started
            self._thread.join(_CLOSING_SECONDS + self.block_size / self.sample_rate)
        if not self._thread.is_alive():
            self._file.close()
