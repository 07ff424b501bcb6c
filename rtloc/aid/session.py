"""Recording a live session into a folder that is valid at every moment, and reading it. See docs/hearing-aid.md."""

import json
import logging
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

from rtloc.aid.base import Aid
from rtloc.aid.controls import CONTROLS, Controls, Fitting
from rtloc.aid.own_mask import MaskGraph
from rtloc.aid.recordings import Changes
from rtloc.dsp.channel_correction import Mend
from rtloc.errors import RtlocError
from rtloc.geometry.known_devices import BEHIND_THE_EAR
from rtloc.grid import Floats, Records
from rtloc.io.output import check_folder
from rtloc.io.recorder import Recorder
from rtloc.jit.compile import new_state
from rtloc.localization.estimates import Estimates
from rtloc.localization.schema import fields_for
from rtloc.sinks import lines
from rtloc.version import version

FORMAT = 2
ABOUT = "session.json"
INPUT = "input.wav"
OUTPUT = "output.wav"
ESTIMATES = "estimates.jsonl"
CHANGES = "controls.jsonl"
MARKERS = "markers.jsonl"
_QUEUED_BLOCKS = 750  # this many blocks, about a minute of audio, may be queued for a slow disk


def describe_setup(aid: Aid, mend: Mend) -> dict[str, Any]:
    """Collect what a session must store, beside its controls, so that it can be repeated."""
    model = aid.model
    is_folder = not model.is_shipped and Path(model.name).is_dir()
    _, microphones, check_channels, mask = aid.setup
    graph = mask if isinstance(mask, MaskGraph) else None
    return {
        "rtloc": version(),
        "model": str(Path(model.name).resolve()) if is_folder else model.name,
        "model_digest": model.identity,
        "ceiling_dbfs": aid.path.ceiling_dbfs,
        "microphones": microphones
        and (BEHIND_THE_EAR if microphones.behind_the_ear else microphones.positions.tolist()),
        "check_channels": check_channels,
        "howling_guard": aid.path.howling_guard,
        "mend": asdict(mend),
        "fitting": aid.fitting._asdict(),
        "mask": graph and {"file": str(graph.path), "digest": graph.digest},
        "has_own_function": bool(aid.path.function or (mask and not graph)),
    }


class SessionWriter:
    """Writes a live stream's audio, estimates and controls to a folder as they come."""

    def __init__(self, folder: Path, sample_rate: int, about: Mapping[str, Any], microphones: int = 2) -> None:
        check_folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        started = datetime.now(UTC).isoformat(timespec="milliseconds")
        (folder / ABOUT).write_text(
            json.dumps({"format": FORMAT, "started": started, **about}, indent=2) + "\n", encoding="utf-8"
        )
        self._stack = ExitStack()
        self._estimates, self._changes, self._markers = (
            self._stack.enter_context((folder / name).open("x", buffering=1, encoding="utf-8"))
            for name in (ESTIMATES, CHANGES, MARKERS)
        )
        self._recorders = [
            Recorder(folder / name, sample_rate, False, _QUEUED_BLOCKS, channels)
            for name, channels in ((INPUT, microphones), (OUTPUT, 2))
        ]
        for recorder in self._recorders:
            self._stack.callback(recorder.close)
        self._last_controls = b""
        self._has_yaw = False
        self._marker_lock = threading.Lock()

    def add_audio(self, both: Floats, start: int) -> None:
        """Record a block that begins at frame `start`. It holds the microphones, and then the two output channels."""
        for recorder, audio in zip(self._recorders, (both[:, :-2], both[:, -2:]), strict=True):
            recorder.offer(audio, start)

    def add_controls(self, times: Floats, applied: Records) -> None:
        """Record each change in `applied`, the controls used by the hops that end at `times`."""
        for hop, seconds in enumerate(times.tolist()):
            if (controls := applied[hop].tobytes()) != self._last_controls:
                self._last_controls = controls
                settings = Controls(applied[hop : hop + 1]).settings
                self._has_yaw = "yaw" in settings
                self._changes.write(json.dumps({"time": round(seconds, 2)} | settings) + "\n")

    def add_estimates(self, estimates: Estimates, late: int) -> None:
        """Record the next estimates, with the number of hops so far whose filters were `late`."""
        fields = fields_for(with_yaw=self._has_yaw)
        self._estimates.write(lines.json_lines(estimates, "late", repeat(str(late)), fields))

    def add_marker(self, label: str, seconds: float) -> None:
        """Record a marker at a time in the stream, with the wall-clock time. Any thread may call this."""
        line = json.dumps({"time": round(seconds, 3), "wall_time": round(time.time(), 3), "label": label})
        with self._marker_lock:
            if self._markers.closed:
                raise RtlocError("the session has ended, so it takes no more markers")
            self._markers.write(line + "\n")

    def close(self) -> None:
        """Finish the files."""
        with self._marker_lock:
            self._stack.close()


class Session(NamedTuple):
    """All that is needed to repeat a recorded session."""

    folder: Path
    model: str
    model_digest: str | None
    """None in format 1, which did not keep it."""
    ceiling_dbfs: float
    microphones: str | list[list[float]] | None
    check_channels: bool
    howling_guard: bool
    fitting: Fitting
    mask_file: str | None
    mask_digest: str | None
    has_own_function: bool
    mend: Mend
    changes: Changes
    late_hops: int


def is_session(path: Path) -> bool:
    """Whether a path is a folder that `SessionWriter` made."""
    return (path / ABOUT).is_file()


def _read_changes(path: Path) -> Changes:
    """Read the changes of the controls. If a killed process cut the last line short, leave it out and warn."""
    rows = path.read_text(encoding="utf-8-sig").split("\n")
    changes = []
    controls = Controls(new_state(CONTROLS))
    for number, line in enumerate(rows, 1):
        if not line.strip():
            continue
        try:
            settings = json.loads(line)
        except ValueError:
            if number < len(rows):
                raise ValueError(f"line {number} of {path.name} is not JSON") from None
            logging.getLogger("rtloc").warning("the last line of %s is cut short, and is left out", path)
        else:
            changes.append((float(settings.pop("time")), settings))
            controls.set(**settings)  # raises an error if a value is invalid
    return sorted(changes, key=lambda change: change[0])


def _late_hops(path: Path) -> int:
    """Read the count of late hops from the last whole line of a session's estimates."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in reversed(deque(file, 2)):
            with suppress(ValueError):
                return int(json.loads(line)["late"])
    return 0


def read_session(folder: Path) -> Session:
    """Open a folder that `SessionWriter` made."""
    try:
        about = json.loads((folder / ABOUT).read_bytes())
        if about["format"] > FORMAT:
            raise ValueError(f"its format is {about['format']}, and this rtloc reads up to {FORMAT}")
        if about["format"] == 1:
            about |= {"model_digest": None, "mend": {}, "fitting": {}, "mask": None, "has_own_function": False}
            about |= {"microphones": None, "howling_guard": False}
        return Session(
            folder,
            model=str(about["model"]),
            model_digest=about["model_digest"],
            ceiling_dbfs=float(about["ceiling_dbfs"]),
            check_channels=bool(about["check_channels"]),
            microphones=about["microphones"],
            howling_guard=bool(about["howling_guard"]),
            fitting=Fitting(**about["fitting"]),
            mask_file=about["mask"] and str(about["mask"]["file"]),
            mask_digest=about["mask"] and about["mask"]["digest"],
            has_own_function=bool(about["has_own_function"]),
            mend=Mend(**about["mend"]),
            changes=_read_changes(folder / CHANGES),
            late_hops=_late_hops(folder / ESTIMATES),
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise RtlocError(f"the session in {folder} cannot be read: {error}. Name its {INPUT} instead") from error
