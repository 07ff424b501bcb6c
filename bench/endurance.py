"""One stream of eight hours, as fast as it will go: its memory, its time stamps and its accuracy, hour by hour.

python -m bench.endurance DATA

Every hour hears the same 120 test scenes, over and over, so any change from hour to hour is the stream's own.
"""

from itertools import cycle
from pathlib import Path

import numpy as np
import psutil
import typer

from rtloc import Localizer
from rtloc.cli.terminal import table
from rtloc.evaluation import standard
from rtloc.grid import HOP, HOPS_PER_SECOND, RATE, grid_error

_SCENES = 120


def main(data: Path, hours: int = 8) -> None:
    """A scene counts as right if its overall azimuth is within 5 degrees."""
    protocol, localizer = standard(data, "test"), Localizer(RATE)
    scenes = [
        (scene.audio[: len(scene.dry) // HOP * HOP].copy(), scene.azimuth)
        for scene in map(protocol.scene, range(_SCENES))
    ]
    rows, hops = [], 0
    for hour in range(1, hours + 1):
        right, drift = [], 0.0
        for audio, azimuth in cycle(scenes):
            estimates = localizer.process(audio)
            hops += len(audio) // HOP
            right.append(grid_error(estimates.overall_azimuth, azimuth) <= 5)
            drift = max(drift, abs(estimates.time[-1] - hops / HOPS_PER_SECOND))
            if hops >= hour * 3600 * HOPS_PER_SECOND and len(right) % _SCENES == 0:
                break
        memory = psutil.Process().memory_info().rss / 2**20
        rows.append(
            [f"{hops / HOPS_PER_SECOND / 3600:.2f}", f"{memory:.1f}", f"{drift:g}", f"{100 * np.mean(right):.1f}"]
        )
    print(table([["hours", "MB", "time stamps off, s", "% right"], *rows]))


if __name__ == "__main__":
    typer.run(main)
