"""Running numbered scenes on many workers, with a journal from which a killed run can resume."""

import csv
import json
import logging
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import cloudpickle
import joblib

from rtloc.errors import RtlocError
from rtloc.io.output import claim_folder, new_file
from rtloc.io.text import spreadsheet_text
from rtloc.progress import Report, quiet
from rtloc.version import version

MAX_SCENES = 1_000_000
MAX_WORKERS = 1024
BATCH = 10  # scenes that a worker takes at a time
_CONNECT_SECONDS = 10

type Row = dict[str, Any]
type Job = Callable[[int], Row]
"""Computes a scene's row from the scene's number alone."""


@dataclass(frozen=True)
class Workers:
    """Where scenes run. Results do not depend on it."""

    count: int | None = None
    """The number of local processes. None means one for each core."""
    cluster: str | None = None
    """A Dask scheduler's address. Its workers need rtloc, and the data under the same path."""
    report: Report = quiet


def run(job: Job, identity: Mapping[str, Any], scenes: int, folder: Path, workers: Workers) -> list[Row]:
    """Return the rows of scenes 0 to `scenes` - 1, and write them to `folder`/scenes.csv.

    `identity` holds everything that the rows depend on. Only a run with the same identity may use a folder's journal.
    """
    if not 1 <= scenes <= MAX_SCENES:
        raise RtlocError(f"cannot run {scenes} scenes. Ask for 1 to {MAX_SCENES:,}")
    if workers.count is not None and not 1 <= workers.count <= MAX_WORKERS:
        raise RtlocError(f"cannot run {workers.count} workers. Ask for 1 to {MAX_WORKERS}")
    claim_folder(folder, {**identity, "rtloc": version()})
    journal = folder / "journal.jsonl"
    rows = _recover(journal)
    missing = [number for number in range(scenes) if number not in rows]
    size = max(min(BATCH, scenes // 8), 1)
    batches = [missing[at : at + size] for at in range(0, len(missing), size)]
    if batches:
        run_batches = _on_cluster if workers.cluster else _on_cores
        with journal.open("ab") as file, closing(run_batches(cloudpickle.dumps(job), batches, workers)) as results:
            done = scenes - len(missing)
            for lines in results:
                file.write("".join(lines).encode())
                file.flush()
                rows |= {row["scene"]: row for row in map(json.loads, lines)}
                done += len(lines)
                workers.report("Running scenes", done, scenes)
    ordered = [rows[number] for number in range(scenes)]
    write_csv(ordered, folder / "scenes.csv")
    return ordered


def write_csv(rows: Sequence[Row], path: Path) -> None:
    """Write a table that has a column for every key of the rows."""
    with new_file(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        names = list(dict.fromkeys(name for row in rows for name in row))
        for cells in [names, *([row.get(name, "") for name in names] for row in rows)]:
            writer.writerow(spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in cells)


def _recover(journal: Path) -> dict[int, Row]:
    """Read the journal's complete lines. A line that was cut short when a run was killed is removed from the file."""
    rows = {}
    complete_bytes = 0
    with journal.open("a+b") as file:
        file.seek(0)
        for line in file:
            try:
                row = json.loads(line[: line.index(b"\n")])
            except ValueError:
                break
            rows[row["scene"]] = row
            complete_bytes += len(line)
        file.truncate(complete_bytes)
    return rows


@lru_cache(maxsize=1)
def _unpacked(job: bytes) -> Job:
    """A worker loads a job, with its model and rooms, once for all of its batches."""
    return cloudpickle.loads(job)


def _work(numbers: list[int], job: bytes) -> list[str]:
    return [json.dumps({"scene": number} | _unpacked(job)(number)) + "\n" for number in numbers]


def _on_cores(job: bytes, batches: list[list[int]], workers: Workers) -> Generator[list[str]]:
    count = min(workers.count or joblib.cpu_count(), len(batches))
    parallel = joblib.Parallel(count, return_as="generator_unordered", batch_size=1, idle_worker_timeout=10)
    with warnings.catch_warnings():
        # joblib would warn about the unfinished tasks of a stopped run.
        warnings.filterwarnings("ignore", r"\d+ tasks ", UserWarning)
        yield from parallel(joblib.delayed(_work)(batch, job) for batch in batches)


def _on_cluster(job: bytes, batches: list[list[int]], workers: Workers) -> Generator[list[str]]:
    import distributed

    try:
        client = distributed.Client(workers.cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RtlocError(
            f"no Dask scheduler answers at {workers.cluster}. Give its address, as tcp://HOST:PORT"
        ) from error
    log = logging.getLogger("distributed.client")
    log.disabled = True  # it would print tracebacks of its own for a lost scheduler
    try:
        with client:
            if not client.nthreads():
                message = "the cluster at %s has no workers yet; waiting for one"
                logging.getLogger("rtloc").warning(message, workers.cluster)
            # The result of a task, unlike scattered data, is made again if the worker that holds it dies.
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # Dask would advise scattering
                shared = client.submit(bytes, job)
            for task in distributed.as_completed(client.map(_work, batches, job=shared), loop=client.loop):
                yield task.result()
    except (CancelledError, distributed.KilledWorker, distributed.comm.CommClosedError, TimeoutError) as error:
        raise RtlocError(
            f"the Dask cluster at {workers.cluster} has stopped. The finished scenes are kept: once it runs, the same "
            "command goes on"
        ) from error
    finally:
        log.disabled = False
