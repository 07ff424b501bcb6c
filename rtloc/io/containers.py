"""What rtloc must know of containers so that FFmpeg reads a recording whole, and nothing but the recording."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rtloc.errors import RtlocError

HEAD_BYTES = 512
_OPTIONS = {
    # Playlists and scripts are left out: they would make FFmpeg open other files, or the network.
    "format_whitelist": "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,ircam,matroska,mov,mp3,mpeg,mpegts,mxf,"
    "nistsphere,ogg,sox,tta,voc,w64,wav,wv",
    "protocol_whitelist": "file",
}
_WAV_OPTIONS = {
    "ignore_length": "1",  # the header may give less than the file holds; `wav_packets` finds the true end
    # The header describes the stream fully. Probing the samples would take longer than decoding a short file.
    "max_probe_packets": "1",
    "probesize": "4096",
}
_MAGIC = (b"RIFF", b"RF64", b"FORM", b"riff", b"caff", b".snd")
# A chunk or a tag may follow the audio. Either may come after a byte of padding, since chunks start on even bytes.
_CHUNK = re.compile(rb"\0?([\w ]{4})(.{4})", re.DOTALL)
_TAG = re.compile(rb"\0?(ID3[\x02-\x04]|TAG|APETAGEX)")
_MAX_METADATA_BYTES = 64 * 2**20


def with_open_length(head: bytes) -> bytes:
    """Patch a file's first bytes. A piped AIFF or W64 file states no size, so it gets one that FFmpeg accepts."""
    if head.startswith(b"FORM\0\0\0\0"):
        return head.replace(b"FORM\0\0\0\0", b"FORM\xff\xff\xff\xfe", 1).replace(
            b"SSND\0\0\0\0", b"SSND\xff\xff\0\0", 1
        )
    if head.startswith(b"riff") and head[16:24] == b"\xff" * 8:
        size = (2**50).to_bytes(8, "little")
        return head[:16] + size + head[24:].replace(b"\xff" * 7 + b"\x7f", size, 1)
    return head


def options(head: bytes) -> dict[str, str]:
    """Return FFmpeg's options for opening a file, given its first bytes."""
    return _OPTIONS | (_WAV_OPTIONS if head[8:12] == b"WAVE" else {})


def is_mp4(head: bytes) -> bool:
    """Whether a file is of the MP4 family, whose index may come after the audio."""
    return head[4:8] == b"ftyp"


def _joined_error(name: str) -> RtlocError:
    return RtlocError(
        f"{name} is several files joined end to end, which its format does not allow. Pass each file separately"
    )


def check_mp4(path: Path, name: str) -> None:
    """Refuse MP4 files that were joined end to end. FFmpeg would read only the first."""
    with path.open("rb") as file:
        position = 0
        end = os.fstat(file.fileno()).st_size
        while position < end and len(box := file.read(16)) == 16:
            if position and is_mp4(box):
                raise _joined_error(name)
            size = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])
            position = file.seek(min(position + size, end) if size >= 8 else end)


def check_nothing_left(path: Path, name: str, position: int) -> None:
    """Refuse an uncompressed file in which something other than metadata follows the audio's stated end."""
    with path.open("rb") as file:
        file.seek(position)
        rest = file.read(HEAD_BYTES)
    if len(rest) == HEAD_BYTES and not _TAG.match(rest) and not _chunk_at(rest, 0, name):
        raise RtlocError(
            f"{name} holds more audio than its header says, as when a recorder is stopped by force. "
            "Import it as raw data in an audio editor, and save it again"
        )


def _chunk_at(content: bytes, position: int, name: str) -> re.Match[bytes] | None:
    """Match the name and size of a chunk at `position`, if there is one. Refuse the header of another file."""
    chunk = _CHUNK.match(content, position)
    if chunk and chunk[1] in _MAGIC:
        raise _joined_error(name)
    return chunk


def _is_metadata(rest: bytes, name: str) -> bool:
    """Whether the end of a WAV file is whole chunks, and perhaps a tag."""
    position = 0
    while len(rest) - position > 8 and not _TAG.match(rest, position):
        if not (chunk := _chunk_at(rest, position, name)):
            return False
        position = chunk.end() + int.from_bytes(chunk[2], "little")
    return position < len(rest) + HEAD_BYTES  # FFmpeg may drop the file's last bytes, which are less than a frame


def wav_packets(packets: Iterator[Any], stream: Any, name: str) -> Iterator[Any]:
    """Yield a WAV file's packets up to its stated length if only metadata follows, and otherwise up to its end."""
    import av

    stated_frames = stream.duration
    context = stream.cctx
    for packet in packets:
        if not packet.size or packet.pts + packet.duration <= stated_frames:
            yield packet
            continue
        audio_bytes = max(stated_frames - packet.pts, 0) * context.bit_rate // (8 * context.sample_rate)
        held = [packet]
        rest = bytearray(bytes(packet)[audio_bytes:])
        for later in packets:
            held.append(later)
            rest += bytes(later) if later.size else b""
            start = bytes(rest[:16])
            if len(rest) > _MAX_METADATA_BYTES or not (_CHUNK.match(start) or _TAG.match(start)):
                break
        if held[-1].size or not _is_metadata(bytes(rest), name):
            yield from held
            yield from packets
        elif audio_bytes:
            yield av.Packet(bytes(packet)[:audio_bytes])
        return
