"""Turn a robot toward whoever speaks. `python docs/robot.py 140` starts with a simulated talker at 140 degrees."""

import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

import rtloc
from rtloc.scenes.corpus import read_sound
from rtloc.scenes.heads import Head
from rtloc.scenes.rooms import SimulatedRoom, convolve


def bearing(stream: Iterable[rtloc.Estimates]) -> float:
    """Wait for half a second of sure talk, and return where it came from."""
    heard: list[float] = []
    for hops in stream:
        heard += hops.azimuth[hops.active & (hops.confidence > 0.4)].tolist()
        if len(heard) >= 50:
            return float(np.median(heard))
    raise TimeoutError("nobody spoke")


def face_talker(listen: Callable[[], Iterable[rtloc.Estimates]], turn_left: Callable[[float], None]) -> None:
    """Two ears report a talker behind at the mirror angle in front. A turn tells which of the two it is."""
    first = bearing(listen())
    probe = 40.0 if first >= 0 else -40.0
    turn_left(probe)
    second = bearing(listen())
    front, back = first - probe, (360 - first - probe) % 360 - 180  # where each would be now

    def miss(azimuth: float) -> float:
        return abs(np.degrees(np.arcsin(np.sin(np.radians(azimuth)))) - second)

    turn_left(min(front, back, key=miss))
    for _ in range(2):  # angles are most exact straight ahead
        turn_left(bearing(listen()))


class SimulatedRobot:
    """Two microphones in a room. A real robot's `listen` yields from `rtloc.listen()` instead."""

    def __init__(self, talker: float) -> None:
        self.talker, self._rng = talker, np.random.default_rng(0)
        self._room = SimulatedRoom(Head.sphere(), decay=0.4, direct_to_reverberant=6)
        self._speech = read_sound(Path(__file__).parents[1] / "scripts" / "support" / "speech" / "0.flac")

    def turn_left(self, degrees: float) -> None:
        print(f"Turning {degrees:+.0f} degrees")
        self.talker = (self.talker - degrees + 180) % 360 - 180

    def listen(self) -> Iterator[rtloc.Estimates]:
        localizer = rtloc.Localizer(16000)  # a new one: what it heard before the turn is out of date
        audio = convolve(np.tile(self._speech, 3), self._room.impulse(self.talker, self._rng)).T
        for start in range(0, len(audio), 160):
            yield localizer.process(audio[start : start + 160])


if __name__ == "__main__":
    robot = SimulatedRobot(float(sys.argv[1]))
    face_talker(robot.listen, robot.turn_left)
    print(f"The talker is now at {robot.talker:+.0f} degrees")
