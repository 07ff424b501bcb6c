"""A listening session kept in a folder, whole at every moment, and read back to repeat it. See docs/hearing-aid.md."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

from rtloc import rows
from rtloc.aid.controls import Controls
from rtloc.dsp.filters import CONTROLS
from rtloc.dsp.jit import new_state
from rtloc.errors import RtlocError
from rtloc.estimates import Estimates
from rtloc.grid import Floats, Records
from rtloc.io.output import check_folder
from rtloc.live.recorder import Recorder

FORMAT = 1
ABOUT, INPUT, OUTPUT, ESTIMATES, CHANGES = (
    "session.json",
    "input.wav",
    "output.wav",
    "estimates.jsonl",
    "controls.jsonl",
)
_ROOM = 750  # blocks that wait for a slow disk: a minute


class SessionWriter:
    """Takes a stream's audio, estimates and controls as they come."""

    def __init__(self, folder: Path, sample_rate: int, about: Mapping[str, Any]) -> None:
        check_folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ABOUT).write_text(json.dumps({"format": FORMAT, **about}, indent=2) + "\n", encoding="utf-8")
        self._stack = ExitStack()
        self._estimates, self._changes = (
            self._stack.enter_context((folder / name).open("x", buffering=1, encoding="utf-8"))
            for name in (ESTIMATES, CHANGES)
        )
        self._recorders = [Recorder(folder / name, sample_rate, False, _ROOM) for name in (INPUT, OUTPUT)]
        for recorder in self._recorders:
            self._stack.callback(recorder.close)
        self._last = b""

    def add_audio(self, both: Floats, start: int) -> None:
        """Take (frames, 4), the input and then the output, that begin at frame `start`."""
        for recorder, audio in zip(self._recorders, (both[:, :2], both[:, 2:]), strict=True):
            recorder.offer(audio, start)

    def add_controls(self, times: Floats, applied: Records) -> None:
        """Take the controls that the hops ending at `times` ran with."""
        for hop, time in enumerate(times.tolist()):
            if (now := applied[hop].tobytes()) != self._last:
                self._last = now
                self._changes.write(
                    json.dumps({"time": round(time, 2)} | Controls(applied[hop : hop + 1]).settings) + "\n"
                )

    def add_estimates(self, estimates: Estimates, late: int) -> None:
        """Take some hops, and the number of hops so far whose filters were late."""
        self._estimates.write(rows.json_lines(estimates, "late", repeat(str(late))))

    def close(self) -> None:
        """Finish the files."""
        self._stack.close()


class Session(NamedTuple):
    """What it takes to repeat a session."""

    audio: Path
    ceiling_dbfs: float
    check_channels: bool
    changes: list[tuple[float, dict[str, Any]]]
    """When each set of controls took over: the end of the first hop that ran with it."""


def read_session(folder: Path) -> Session:
    """Open a folder that `SessionWriter` made. A last line that a kill cut short is left out."""
    if not (folder / ABOUT).is_file():
        raise RtlocError(f"{folder} is a folder, but not one that rtloc aid --record made. Name an audio file")
    try:
        about = json.loads((folder / ABOUT).read_bytes())
        if about["format"] > FORMAT:
            raise ValueError(f"its format is {about['format']}, and this rtloc reads {FORMAT}")
        changes = []
        for line in (folder / CHANGES).read_bytes().split(b"\n")[:-1]:
            settings = json.loads(line)
            changes.append((float(settings.pop("time")), settings))
            Controls(new_state(CONTROLS)).set(**settings)
        return Session(folder / INPUT, about["ceiling_dbfs"], bool(about["check_channels"]), changes)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise RtlocError(f"the session in {folder} cannot be read: {error}. Name its {INPUT} instead") from error
