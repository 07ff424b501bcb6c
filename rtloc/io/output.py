"""Outputs appear under their final name whole, or not at all."""

import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rtloc.errors import RtlocError

_DRAFTS = itertools.count()


def check_file(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, an output file that is an input or cannot be made."""
    if not path.parent.is_dir():
        raise RtlocError(f"cannot write {path}: the folder {path.parent} does not exist")
    if path.is_dir():
        raise RtlocError(f"cannot write {path}: it is a folder. Give a file name")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise RtlocError(f"cannot write {path}: it is also an input. Choose another name")


def check_folder(path: Path) -> None:
    """Refuse, before any work, an output folder that already holds something."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise RtlocError(f"{path} already exists. Choose a new or empty folder")


def _draft(path: Path) -> Path:
    return path.with_name(f".draft-{os.getpid()}-{next(_DRAFTS)}{path.suffix}")


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Give a draft path with the same suffix, which becomes `path` if the block succeeds."""
    draft = _draft(path)
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Give a draft folder, which becomes `path` if the block succeeds."""
    check_folder(path)
    path = path.resolve()
    draft = _draft(path)
    draft.mkdir(parents=True)
    try:
        yield draft
        if path.exists():
            path.rmdir()
        draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def claim_folder(folder: Path, identity: Mapping[str, object]) -> None:
    """Make the folder of a resumable run, or check that it is this very run's: that it was made with `identity`."""
    note, text = folder / "run.json", json.dumps(identity, indent=2) + "\n"
    if not note.is_file():
        check_folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with new_file(note) as draft:
            draft.write_text(text, encoding="utf-8")
    try:
        before, now = dict(json.loads(note.read_bytes())), json.loads(text)
    except (TypeError, ValueError):
        raise RtlocError(f"{note} is damaged or not rtloc's. Choose a new folder") from None
    if other := [key for key in before | now if before.get(key) != now.get(key)]:
        raise RtlocError(f"{folder} holds a run that differs in: {', '.join(other)}. Repeat it, or choose a new folder")
