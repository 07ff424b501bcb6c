"""Decoding an audio or video file's sound with FFmpeg, through PyAV. A file is read whole, or refused with an error."""

import logging
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from rtloc.errors import RtlocError
from rtloc.grid import Floats
from rtloc.io import containers
from rtloc.io.files import STANDARD_INPUT, is_pipe, name_of

_BARE_STREAMS = ("mp3", "aac")  # these have no time stamps of their own, and may have tags between joined files
_JITTER_SECONDS = 0.05  # by which time stamps may jump without any audio missing
_LONGEST_GAP_SECONDS = 600


class _Pipe:
    """A stream whose first bytes have been read already. PyAV drops a callback's exceptions, so `error` keeps them."""

    def __init__(self, head: bytes, file: IO[bytes]) -> None:
        self._head = head
        self._file = file
        self.error: BaseException | None = None

    def read(self, size: int) -> bytes:
        """At most `size` bytes, as soon as there are any."""
        if self._head:
            content = self._head[:size]
            self._head = self._head[size:]
            return content
        try:
            return b"" if self.error else self._file.read(size)
        except BaseException as error:
            self.error = error
            return b""


class Decoder:
    """The sound of an open file."""

    def __init__(self, container: Any, path: Path, name: str, pipe: _Pipe | None) -> None:
        self.name = name
        self._container = container
        self._path = path
        self._pipe = pipe
        # A phone may store a second, spatial track in a codec of its own.
        streams = [stream for stream in container.streams.audio if stream.cctx]
        if not streams:
            raise RtlocError(f"{name} has no sound track that can be decoded. Check that it was recorded with sound")
        self._stream = streams[0]
        self._format = container.format.name
        self.sample_rate = int(self._stream.cctx.sample_rate)
        self.channels = int(self._stream.cctx.layout.nb_channels)
        if not self.sample_rate or not self.channels:
            raise RtlocError(f"{name} is not audio, or is damaged at its start. Convert it again")
        self.seconds = container.duration / 1e6 if container.duration and not pipe else None
        """The length that the file states. It may be wrong, so it serves only to show progress."""
        if self._format == "flac":
            self._stream.cctx.options = {"err_detect": "crccheck+explode"}
        self._frames = 0

    def pieces(self, quietly: bool = False) -> Iterator[Floats]:
        """All of the sound, in float32 pieces (frames, channels) of any length. `quietly` leaves out warnings."""
        import av

        to_float: Any = av.AudioResampler("flt")
        expected_time = np.inf
        try:
            for frame in self._decoded(quietly):
                if (frame.sample_rate, frame.layout.nb_channels) != (self.sample_rate, self.channels):
                    raise RtlocError(
                        f"{self.name} changes its sample rate or its channels at {self._position}, as when unlike "
                        "recordings are joined. Give each alone"
                    )
                if frame.time is not None and self._format not in _BARE_STREAMS:
                    yield from self._gap(frame.time - expected_time, quietly)
                    expected_time = frame.time
                expected_time += frame.samples / self.sample_rate
                for converted in to_float.resample(frame):
                    self._frames += converted.samples
                    samples = np.frombuffer(converted.planes[0], np.float32, converted.samples * self.channels)
                    yield samples.reshape(-1, self.channels)
        except RtlocError:
            raise
        except (av.FFmpegError, ValueError) as error:
            raise RtlocError(
                f"{self.name} cannot be read past {self._position} ({getattr(error, 'strerror', error)}). "
                "It is damaged, or unlike recordings are joined in it"
            ) from error
        if not self._frames:
            raise RtlocError(f"{self.name} holds no samples, or its header was never finished")

    @property
    def _position(self) -> str:
        return f"{self._frames / self.sample_rate:.1f} s"

    def _damaged(self) -> RtlocError:
        return RtlocError(
            f"{self.name} is damaged at {self._position}. Copy it again, or convert what is left with ffmpeg"
        )

    def _decoded(self, quietly: bool) -> Iterator[Any]:
        """Yield FFmpeg's decoded frames.

        A packet that cannot be decoded means damage, unless it lies at the start or the end of the file, or is a tag
        between joined files.
        """
        import av

        packets = self._container.demux(self._stream)
        if self._format == "wav" and self._stream.duration:
            packets = containers.wav_packets(packets, self._stream, self.name)
        decode = self._stream.cctx.decode
        broken = in_tag = False
        end = None
        for packet in packets:
            if packet.size and packet.pos is not None:
                end = packet.pos + packet.size
            try:
                frames = decode(packet)
            except av.FFmpegError:
                in_tag = in_tag or (self._format in _BARE_STREAMS and any(t in bytes(packet) for t in (b"ID3", b"TAG")))
                broken = broken or (self._frames > 0 and not in_tag)
                continue
            if frames and broken and packet.size:
                raise self._damaged()
            in_tag = in_tag and not frames
            yield from frames
        if self._pipe and self._pipe.error:
            raise self._pipe.error
        if end and not self._pipe and self._format in ("aiff", "au", "caf", "w64"):
            containers.check_nothing_left(self._path, self.name, end)
        if broken and not quietly:
            logging.getLogger("rtloc").warning("%s is cut short at %s", self.name, self._position)

    def _gap(self, seconds: float, quietly: bool) -> Iterator[Floats]:
        """Silence for sound that the time stamps say is missing, so that later times stay right."""
        if seconds > _LONGEST_GAP_SECONDS or (self._format == "flac" and seconds > 1e-3):
            raise self._damaged()
        if seconds > _JITTER_SECONDS:
            if not quietly:
                message = "%s lacks %.2f s of sound at %s, which counts as silence"
                logging.getLogger("rtloc").warning(message, self.name, seconds, self._position)
            for remaining in range(round(seconds * self.sample_rate), 0, -self.sample_rate):
                self._frames += min(remaining, self.sample_rate)
                yield np.zeros((min(remaining, self.sample_rate), self.channels), np.float32)


def _open_bytes(path: Path) -> IO[bytes]:
    if path is STANDARD_INPUT:
        if sys.stdin is None or sys.stdin.isatty():
            raise RtlocError("- is standard input, but nothing is piped in. Pipe a recording in, or name a file")
        return open(sys.stdin.fileno(), "rb", buffering=0, closefd=False)
    if not path.exists():
        raise RtlocError(f"{path} does not exist. Check the name")
    if path.is_dir():
        raise RtlocError(f"{path} is a folder. Name the audio files in it")
    try:
        return path.open("rb", buffering=0)
    except OSError as error:
        raise RtlocError(f"{path} cannot be read: {error.strerror}") from error


def _temporary_copy(stream: Any, stack: ExitStack) -> Path:
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rtloc-"))) / "input"
    with copy.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return copy


@contextmanager
def rereadable(path: Path) -> Iterator[Path]:
    """Give a path that can be read more than once: `path` itself or, for a pipe, a temporary copy."""
    with ExitStack() as stack:
        yield _temporary_copy(stack.enter_context(_open_bytes(path)), stack) if is_pipe(path) else path


@contextmanager
def open_audio(path: Path, name: str | None = None) -> Iterator[Decoder]:
    """Open a file or a pipe, to be read once from start to end. Messages call it `name`, or by its path."""
    import av  # programs that pass arrays never load FFmpeg

    name = name or name_of(path)
    with ExitStack() as stack:
        file = stack.enter_context(_open_bytes(path))
        head = b""
        while len(head) < containers.HEAD_BYTES and (more := file.read(containers.HEAD_BYTES - len(head))):
            head += more
        patched = containers.with_open_length(head)
        pipe = _Pipe(patched, file) if is_pipe(path) or patched != head else None
        if containers.is_mp4(head):
            if pipe:
                path = _temporary_copy(pipe, stack)
                if pipe.error:
                    raise pipe.error
                pipe = None
            containers.check_mp4(path, name)
        try:
            source: Any = pipe or f"file:{path.absolute()}"
            container = av.open(source, "r", container_options=containers.options(head))
        except av.FFmpegError as error:
            if pipe and pipe.error:
                raise pipe.error from None
            cause = "an unfinished or damaged MP4 file" if containers.is_mp4(head) else "not audio that FFmpeg reads"
            raise RtlocError(f"{name} is {cause} ({error.strerror}). Convert it to WAV or FLAC") from error
        with container:
            yield Decoder(container, path, name, pipe)
