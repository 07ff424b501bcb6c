"""`rtloc locate` as users run it: start-up, and time and peak memory on a minute and on an hour. Linux or macOS.

python -m bench.files
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from rtloc.cli.terminal import table
from rtloc.demo import CLIP

RATE = 48_000
# A child inherits its parent's peak memory, so a bare interpreter starts it.
_MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def measure(name: str, *arguments: object, cache: Path) -> list[str]:
    """A row of the table."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, "-m", "rtloc", *map(str, arguments)]
    start = time.perf_counter()
    peak = int(subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": str(cache)}))
    return [name, f"{time.perf_counter() - start:.2f}", f"{peak / (2**20 if sys.platform == 'darwin' else 2**10):.0f}"]


def main() -> None:
    """The files are the demo clip over and over, as 16-bit WAV at 48 kHz."""
    from scipy.signal import resample_poly

    minute = np.resize(resample_poly(soundfile.read(CLIP)[0], 3, 1), (60 * RATE, 2))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        short, cache = folder / "short.wav", folder / "cache"
        soundfile.write(short, minute[: 3 * RATE], RATE)
        for minutes in (1, 60):
            with soundfile.SoundFile(folder / f"{minutes}.wav", "w", RATE, 2) as file:
                for _ in range(minutes):
                    file.write(minute)
        runs: dict[str, list[object]] = {
            "--help": ["--help"],
            "3 s, first run (compiles)": ["locate", short],
            "3 s": ["locate", short],
            "200 files of 3 s": ["locate", *[short] * 200],
            "a minute": ["locate", folder / "1.wav"],
            "an hour": ["locate", folder / "60.wav"],
            "an hour, JSON lines": ["locate", folder / "60.wav", "--format", "jsonl"],
        }
        rows = [measure(name, *arguments, cache=cache) for name, arguments in runs.items()]
    print(table([["rtloc locate", "seconds", "peak MB"], *rows]))


if __name__ == "__main__":
    main()
