"""Turn a robot toward whoever speaks. `python docs/robot.py 140` starts with a simulated talker at 140 degrees."""

import sys
from collections.abc import Iterator

import numpy as np

import rtloc
from rtloc.demo import SPEECH
from rtloc.scenes.corpus import read_sound
from rtloc.scenes.heads import Head

RATE = 16000
BLOCK = 320  # frames


class SimulatedRobot:
    """A head with two ears, which turns on the spot while a talker speaks."""

    def __init__(self, bearing: float) -> None:
        self.bearing = bearing
        self.yaw = 0.0
        self.speed = 0.0  # degrees a second, to the left
        self._head = Head.sphere()

    def blocks(self) -> Iterator[np.ndarray]:
        speech = np.tile(read_sound(SPEECH / "0.flac"), 2)
        noise = np.random.default_rng(0)
        for end in range(2 * BLOCK, len(speech), BLOCK):
            self.yaw += self.speed * BLOCK / RATE
            ears = [np.convolve(speech[end - 2 * BLOCK : end], ear) for ear in self._head.at(self.bearing - self.yaw)]
            yield np.transpose(ears)[BLOCK : 2 * BLOCK] + noise.normal(0, 1e-3, (BLOCK, 2))


robot = SimulatedRobot(float(sys.argv[1]))
localizer = rtloc.Localizer(RATE)
for block in robot.blocks():
    now = localizer.process(block, yaw=robot.yaw)[-1]
    azimuth = now.azimuth[0]
    if not now.active[0]:
        robot.speed = 0.0
    elif now.confidence[0] > 0.6 or abs(azimuth) > 20:
        robot.speed = np.clip(4 * azimuth, -120, 120)
    else:  # the talker seems to be ahead, but may be behind. Going on turning settles that
        robot.speed = np.copysign(60, robot.speed)
print(f"The talker is now at {(robot.bearing - robot.yaw + 180) % 360 - 180:+.0f} degrees")
