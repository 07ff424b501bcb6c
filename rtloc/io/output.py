"""Writing outputs safely: they appear under their final name whole or not at all, and replace no unrelated file."""

import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rtloc.errors import RtlocError
from rtloc.io.files import is_same_file

_DRAFTS = itertools.count()
_DRAFT_PREFIX = ".draft-"
# What systems put into a folder or onto a drive that its user would call empty.
_SYSTEM_ENTRIES = (
    *("lost+found", ".DS_Store", ".Spotlight-V100", ".Trashes", ".fseventsd"),
    *("$RECYCLE.BIN", "System Volume Information", "Thumbs.db", "desktop.ini"),
)


def _check_writable(path: Path, folder: Path) -> None:
    if not os.access(folder, os.W_OK):
        raise RtlocError(f"cannot write {path}: the folder {folder} is read-only. Choose another")


def check_file(
    path: Path, inputs: Iterable[Path], overwrite: bool, is_earlier_result: Callable[[Path], bool] = lambda _: False
) -> None:
    """Refuse, before any work, an output file that cannot be made, or that would replace a file without permission.

    An input is never replaced. An earlier result of the same kind may be replaced. Any other file needs `overwrite`.
    """
    if not path.parent.is_dir():
        raise RtlocError(f"cannot write {path}: the folder {path.parent} does not exist")
    if path.exists():
        if not path.is_file():
            raise RtlocError(
                f"cannot write {path}: it is {'a folder' if path.is_dir() else 'no file'}. Give a file name"
            )
        if any(is_same_file(source, path) for source in inputs):
            raise RtlocError(f"cannot write {path}: it is also an input. Choose another name")
        if not overwrite and not is_earlier_result(path):
            raise RtlocError(f"{path} already exists. Choose another name, or add --overwrite")
    _check_writable(path, path.parent)


def _is_empty(folder: Path) -> bool:
    return all(entry.name in _SYSTEM_ENTRIES or entry.name.startswith(_DRAFT_PREFIX) for entry in folder.iterdir())


def check_folder(path: Path) -> None:
    """Refuse, before any work, an output folder that already holds something, or cannot be made."""
    nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if nearest == path and not (path.is_dir() and _is_empty(path)):
        raise RtlocError(f"{path} already exists. Choose a new or empty folder")
    if not nearest.is_dir():
        raise RtlocError(f"cannot write {path}: {nearest} is not a folder")
    _check_writable(path, nearest)


def _draft(folder: Path, suffix: str = "") -> Path:
    return folder / f"{_DRAFT_PREFIX}{os.getpid()}-{next(_DRAFTS)}{suffix}"


def _not_placed(path: Path, draft: Path, error: OSError) -> RtlocError:
    return RtlocError(f"cannot put the finished result at {path}: {error.strerror}. It is kept as {draft}")


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Give a draft path with the same suffix, which becomes `path` if the block succeeds."""
    draft = _draft(path.parent, path.suffix)
    try:
        yield draft
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    try:
        draft.replace(path)
    except OSError as error:
        raise _not_placed(path, draft, error) from error


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Give a draft folder, whose entries move to `path` if the block succeeds.

    A folder that exists is filled, not replaced: it may be a mount point, or the one that a shell is in.
    """
    check_folder(path)
    path = path.resolve()
    draft = _draft(path if path.exists() else path.parent)
    try:
        draft.mkdir(parents=True)
        yield draft
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    try:
        if not path.exists():
            draft.rename(path)
            return
        entries = sorted(draft.iterdir())
        if any((path / entry.name).exists() for entry in entries):
            raise FileExistsError(0, "files of the same names have appeared there")
        for entry in entries:
            entry.rename(path / entry.name)
        draft.rmdir()
    except OSError as error:
        raise _not_placed(path, draft, error) from error


def claim_folder(folder: Path, identity: Mapping[str, object]) -> None:
    """Make the folder of a resumable run. If it exists, check that it was made with the same `identity`."""
    note = folder / "run.json"
    text = json.dumps(identity, indent=2) + "\n"
    if not note.is_file():
        check_folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with new_file(note) as draft:
            draft.write_text(text, encoding="utf-8")
    try:
        before = dict(json.loads(note.read_bytes()))
        now = json.loads(text)
    except TypeError, ValueError:
        raise RtlocError(f"{note} is damaged or not rtloc's. Choose a new folder") from None
    if changed := [key for key in before | now if before.get(key) != now.get(key)]:
        raise RtlocError(
            f"{folder} holds a run that differs in: {', '.join(changed)}. Use the same options, or choose a new folder"
        )
