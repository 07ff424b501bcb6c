"""The CPU time of the aid with two and with four microphones, beside that of an earlier commit's aid with two.

    python -m bench.aid_cost COMMIT

Each is given 10 ms at a time at 48 kHz. They take turns, so that a machine whose speed varies treats them alike.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

RATE = 48_000
_ROUNDS = 5


def _microseconds_per_hop(file: str, channels: int) -> float:
    import rtloc

    audio = np.load(file)
    aid = rtloc.HearingAid(RATE, microphones="behind-the-ear") if channels == 4 else rtloc.HearingAid(RATE)
    blocks = np.hstack([audio, np.roll(audio, 1, axis=0)])[:, :channels].copy().reshape(-1, RATE // 100, channels)
    start = time.process_time()
    for block in blocks:
        aid.process(block)
    return 1e6 * (time.process_time() - start) / len(blocks)


def main(commit: str) -> None:
    """Print the median of the rounds."""
    # The earlier commit may lack these modules.
    from bench import inputs
    from rtloc.cli.terminal import table
    from scripts.support.checkout import ROOT, check_out, run_with

    with tempfile.TemporaryDirectory() as name:
        file = Path(name, "scene.npy")
        np.save(file, inputs.scene(RATE))
        systems = {
            f"{commit}, two ears": (check_out(commit, Path(name, "old")), 2),
            "two ears": (ROOT, 2),
            "four microphones": (ROOT, 4),
        }
        rounds = [
            [float(run_with(checkout, __file__, file, channels)) for checkout, channels in systems.values()]
            for _ in range(_ROUNDS)
        ]
    costs = np.median(rounds, axis=0)
    rows = ([system, f"{cost:.0f}", f"{cost / costs[0]:.2f}"] for system, cost in zip(systems, costs, strict=True))
    print(table([["aid", "us a hop", "ratio"], *rows]))


if __name__ == "__main__":
    match sys.argv[1:]:
        case [commit]:
            main(commit)
        case [file, channels]:
            print(_microseconds_per_hop(file, int(channels)))
        case _:
            sys.exit(__doc__)
