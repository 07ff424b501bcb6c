"""Setting the running aid's controls from the keyboard or by OSC."""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from rtloc.aid.controls import LISTED_HZ, Controls
from rtloc.errors import RtlocError
from rtloc.grid import wrap

KEYS = "keys: + - 0 1 strength, f follow, h hold the talker, arrows or l r turn, g gain, q quit"
_TURNS = {"l": 5, "r": -5, "\x1b[D": 5, "\x1b[C": -5, "\xe0K": 5, "\xe0M": -5}  # arrows: in a terminal, on Windows
_KEY = re.compile("\x1b\\[[0-9;]*.|\xe0.|.", re.DOTALL)
_POLL_SECONDS = 0.02


def _in_background() -> bool:
    """Return whether this is a background job, which would be stopped if it read or configured the terminal."""
    try:
        return os.tcgetpgrp(0) != os.getpgrp()
    except OSError:  # this is not the process's controlling terminal, so job control does not apply
        return False


def read_windows_key() -> str:
    """Wait for a key. `getwch` turns Ctrl-C off while it waits, so it is called only once a key is there."""
    console: Any = import_module("msvcrt")
    while not console.kbhit():
        time.sleep(_POLL_SECONDS)
    key = console.getwch()
    return "\xe0" + console.getwch() if key in ("\x00", "\xe0") else key  # a special key sends two characters


class Keyboard:
    """Sets the controls from keys. `talker` returns the latest azimuth, or None."""

    def __init__(self, controls: Controls, talker: Callable[[], float | None], stop: Callable[[], None]) -> None:
        self._controls = controls
        self._talker = talker
        self._stop = stop
        self._audiogram = controls.audiogram  # kept so that the key g can turn the gain on again

    def press(self, key: str) -> None:
        """Act on one key. An unknown key does nothing."""
        controls = self._controls
        if key in ("+", "=", "-"):
            controls.strength = float(np.clip(round(controls.strength + (-0.1 if key == "-" else 0.1), 1), 0, 1))
        elif key in ("0", "1"):
            controls.strength = int(key)
        elif key in ("f", "h"):
            controls.hold_azimuth = None if key == "f" else self._talker() or 0.0
        elif key in _TURNS:
            start = (self._talker() or 0.0) if controls.hold_azimuth is None else controls.hold_azimuth
            controls.hold_azimuth = float(
                np.clip(wrap(start + _TURNS[key]), -controls.max_azimuth, controls.max_azimuth)
            )
        elif key == "g":
            current = controls.audiogram
            controls.audiogram = None if current else self._audiogram
            self._audiogram = current or self._audiogram
        elif key in ("q", "\x03"):  # while Windows reads a key, Ctrl-C is a key too
            self._stop()

    def _listen(self, read: Callable[[], str]) -> None:
        while text := read():
            for key in _KEY.findall(text):
                self.press(key)

    @contextmanager
    def listening(self) -> Iterator[bool]:
        """Act on keys as they are pressed. Yields whether there is a terminal to read them from."""
        if not sys.stdin or not sys.stdin.isatty():
            yield False
        elif sys.platform == "win32":
            threading.Thread(target=self._listen, args=[read_windows_key], daemon=True).start()
            yield True
        elif _in_background():
            yield False
        else:
            import termios
            import tty

            before = termios.tcgetattr(0)
            tty.setcbreak(0)
            threading.Thread(
                target=self._listen, args=[lambda: os.read(0, 64).decode("ascii", "ignore")], daemon=True
            ).start()
            try:
                yield True
            finally:
                termios.tcsetattr(0, termios.TCSANOW, before)


def take_osc_message(controls: Controls, mark: Callable[[str], None], address: str, *values: Any) -> None:
    """Act on one OSC message. An invalid message changes nothing, and raises `RtlocError`."""
    match address, values:
        case "/rtloc/strength", [strength]:
            controls.strength = strength
        case "/rtloc/hold", [azimuth] if azimuth is not None:
            controls.hold_azimuth = azimuth
        case "/rtloc/yaw", [int() | float() as degrees]:
            controls.yaw = degrees
        case "/rtloc/follow", _:
            controls.hold_azimuth = None
        case "/rtloc/marker", [_, *_]:
            mark(" ".join(map(str, values)))
        case "/rtloc/audiogram", _:
            half = len(values) // 2
            controls.audiogram = (values[:half], values[half:]) if len(values) / 2 in LISTED_HZ else values or None
        case _:
            raise RtlocError(
                "use /rtloc/strength X, /rtloc/hold DEGREES, /rtloc/follow, /rtloc/yaw DEGREES, /rtloc/audiogram "
                "or /rtloc/marker TEXT"
            )
