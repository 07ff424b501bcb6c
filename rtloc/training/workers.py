"""Making training scenes on all cores, ahead of the optimiser that uses them."""

import os
import pickle
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import joblib
from joblib.externals import loky

from rtloc.processes import end_after
from rtloc.progress import Report

_IDLE_SECONDS = 30  # after which a worker ends
_POLL_SECONDS = 0.5
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)

# loky starts an idle worker again when it is needed, so its warning about that means nothing here.
warnings.filterwarnings("ignore", "A worker stopped while some jobs were given", UserWarning)


def _wait_for_end_of(parent: int) -> None:
    """Poll, because the workers of loky, unlike those of multiprocessing, cannot join their parent."""
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)


def _prepare_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, but the parent ends the workers
    if sys.platform != "win32":
        os.nice(5)  # the optimiser's own core comes first
        end_after(lambda: _wait_for_end_of(parent))


@cache
def _pool() -> loky.ProcessPoolExecutor:
    """Start this process's workers. loky's reusable pool will not do, since joblib takes that one for its own."""
    return loky.ProcessPoolExecutor(
        joblib.cpu_count(), timeout=_IDLE_SECONDS, initializer=_prepare_worker, initargs=(os.getpid(),), env=_ONE_THREAD
    )


def _submit(path: Path, number: int) -> Future[Any]:
    """Ask for a scene. A pool whose worker was killed refuses all later work, so such a pool is replaced."""
    try:
        return _pool().submit(_make, path, number)
    except loky.BrokenProcessPool:
        _pool.cache_clear()
        return _pool().submit(_make, path, number)


@lru_cache(maxsize=1)
def _load(path: Path) -> Callable[[int], Any]:
    """Load a maker, with its heads and models, once in each worker."""
    return pickle.loads(path.read_bytes())


def _make(path: Path, number: int) -> Any:
    return _load(path)(number)


class SceneWorkers[Scene]:
    """`workers[n]` is `make(n)`, computed in another process. Call `close` at the end.

    `make` must be picklable, and must depend on the number alone. Results then do not depend on the number of cores.
    Scenes are made up to `ahead` numbers past the last that was asked for, and are kept until `discard_before`.
    """

    def __init__(self, make: Callable[[int], Scene], count: int | None = None, ahead: int = 0) -> None:
        self._count = count
        self._ahead = max(ahead, 2 * joblib.cpu_count())
        self._folder = tempfile.TemporaryDirectory(prefix="rtloc-", ignore_cleanup_errors=True)
        self._path = Path(self._folder.name) / "maker"
        self._path.write_bytes(pickle.dumps(make))
        self._scenes: dict[int, Future[Scene]] = {}

    def __getitem__(self, number: int) -> Scene:
        end = number + 1 + self._ahead
        for later in range(number, end if self._count is None else min(end, self._count)):
            if later not in self._scenes:
                self._scenes[later] = _submit(self._path, later)
        return self._scenes[number].result()

    def discard_before(self, number: int) -> None:
        """Free the memory of the scenes with lower numbers."""
        for earlier in [each for each in self._scenes if each < number]:
            self._scenes.pop(earlier).cancel()

    def close(self) -> None:
        """Stop making scenes. The processes stay for a while, to serve the next stage of training."""
        for scene in self._scenes.values():
            scene.cancel()
        self._scenes.clear()
        self._folder.cleanup()


def make_scenes[Scene](make: Callable[[int], Scene], count: int, stage: str, report: Report) -> list[Scene]:
    """Make the scenes numbered 0 to `count` - 1 on all cores."""
    scenes = []
    with closing(SceneWorkers(make, count)) as workers:
        for number in range(count):
            scenes.append(workers[number])
            report(stage, number + 1, count)
    return scenes
