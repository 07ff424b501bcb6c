"""Timing a command as users run it, from a new process. Linux or macOS."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

# A child inherits its parent's peak memory, so a bare interpreter starts it.
_MEASURE = (
    "import resource, subprocess, sys, time; start = time.perf_counter(); "
    "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True); "
    "used = resource.getrusage(resource.RUSAGE_CHILDREN); "
    "print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss)"
)


class Cost(NamedTuple):
    """Of a whole process."""

    seconds: float
    cpu: float
    megabytes: float


def cost(*arguments: object, cache: Path) -> Cost:
    """Run Python with these arguments, and with its kernels cached in `cache`."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    seconds, cpu, peak = map(float, subprocess.check_output(command, env=_environment(cache)).split())
    return Cost(seconds, cpu, peak / (2**20 if sys.platform == "darwin" else 2**10))


def first_line(*arguments: object, cache: Path) -> float:
    """Seconds from starting rtloc to its first line of output."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "rtloc", *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=_environment(cache)
    ) as process:
        if not process.stdout or not process.stdout.readline():
            raise RuntimeError(f"{command} gave no output")
        seconds = time.perf_counter() - start
        process.communicate()
    return seconds


def _environment(cache: Path) -> dict[str, str]:
    return os.environ | {"NUMBA_CACHE_DIR": str(cache)}
