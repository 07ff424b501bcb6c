"""Reading and writing the files of a model folder. docs/models.md gives the format."""

import hashlib
import io
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rtloc.errors import RtlocError
from rtloc.grid import Floats
from rtloc.io.output import new_folder

FORMAT = 2
MANIFEST = "manifest.json"
_TENSORS = "arrays.npz"
_MAX_FILE_BYTES = 64 * 2**20
_LIST_OF_NUMBERS = re.compile(r"\[\n[-+\d.e,\s]+\]")


class Contents(NamedTuple):
    """What a folder holds. `Model` explains the fields."""

    graphs: Mapping[str, bytes]
    tensors: Mapping[str, Floats]
    networks: Mapping[str, Any]
    settings: Mapping[str, Mapping[str, Any]]
    training: Mapping[str, Any]
    base: str | None


def write_folder(folder: Path, contents: Contents) -> None:
    """Write a new model folder."""
    files = {f"{name}.onnx": graph for name, graph in contents.graphs.items()}
    if contents.tensors:
        archive = io.BytesIO()
        tensors: dict[str, Any] = dict(contents.tensors)
        np.savez(archive, **tensors)
        files[_TENSORS] = archive.getvalue()
    manifest = {
        "format": FORMAT,
        "base": contents.base,
        "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in sorted(files.items())},
        "settings": dict(sorted(contents.settings.items())),
        "training": dict(contents.training),
        "networks": dict(contents.networks),
    }
    text = _LIST_OF_NUMBERS.sub(lambda match: json.dumps(json.loads(match[0])), json.dumps(manifest, indent=2))
    with new_folder(folder) as draft:
        for name, content in files.items():
            (draft / name).write_bytes(content)
        (draft / MANIFEST).write_text(text + "\n", encoding="utf-8")


def read_folder(folder: Path, name: str) -> tuple[int, Contents]:
    """Return a folder's format, and its contents as they are stored. Damage may raise any exception."""
    try:
        manifest = json.loads(_read_file(folder / MANIFEST))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{MANIFEST} is not JSON ({error})") from error
    if manifest["format"] > FORMAT:
        raise RtlocError(f"model {name} has format {manifest['format']}; this rtloc reads {FORMAT}. Upgrade rtloc")
    files = {file: _read_file(folder / Path(file).name) for file in manifest["sha256"]}
    for file, content in files.items():
        if hashlib.sha256(content).hexdigest() != manifest["sha256"][file]:
            raise ValueError(f"{file} does not match its checksum")
    tensors = _unpack(files.pop(_TENSORS)) if _TENSORS in files else {}
    graphs = {Path(file).stem: content for file, content in files.items()}
    networks = manifest.get("networks", {})
    contents = Contents(graphs, tensors, networks, manifest["settings"], manifest["training"], manifest.get("base"))
    return manifest["format"], contents


def _read_file(path: Path) -> bytes:
    if not path.is_file():
        raise ValueError(f"{path.name} is missing")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise ValueError(f"{path.name} is over {_MAX_FILE_BYTES // 2**20} MB")
    return path.read_bytes()


def _unpack(content: bytes) -> dict[str, Floats]:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        if sum(entry.file_size for entry in archive.zip.infolist()) > _MAX_FILE_BYTES:
            raise ValueError(f"{_TENSORS} unpacks to over {_MAX_FILE_BYTES // 2**20} MB")
        return dict(archive)
