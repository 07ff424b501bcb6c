"""A model: the stored weights and fitted settings that any number of streams share."""

from __future__ import annotations

import hashlib
import io
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from rtloc.dsp import nmf
from rtloc.errors import RtlocError
from rtloc.grid import BANDS, CUES, Floats, Records
from rtloc.io.digest import digest
from rtloc.io.output import new_folder
from rtloc.jit.compile import aligned
from rtloc.model.onnx_session import Session, open_session
from rtloc.model.settings import Settings

FORMAT = 1
MANIFEST = "manifest.json"
ARRAYS = "arrays.npz"
MAX_FILE_BYTES = 64 * 2**20
_BAND_INPUTS: list[list[int | str]] = [["hops", CUES, BANDS]]
_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"  # wheel, checkout


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Immutable. Get one from `Model.load`; docs/models.md gives the folder's format."""

    name: str
    graphs: Mapping[str, bytes]
    """ONNX graphs: "bands" always, and maybe "separator" and "aid"."""
    arrays: Mapping[str, Floats]
    """Each NMF method's speech dictionary (atoms, bands), under the method's name, and "tracker"."""
    settings: Mapping[str, Settings]
    training: Mapping[str, Any]
    """The data and the command that made it."""
    _sessions: dict[str, Session] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        arrays = {name: aligned(np.shape(array), np.float32) for name, array in self.arrays.items()}
        for name, array in arrays.items():
            array[...] = self.arrays[name]
            array.flags.writeable = False
        object.__setattr__(self, "arrays", arrays)
        for name in ("graphs", "arrays", "settings", "training"):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    def __repr__(self) -> str:
        return f"<rtloc.Model {self.name!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.name, dict(self.graphs), dict(self.arrays), dict(self.settings), dict(self.training))

    @staticmethod
    def load(model: ModelLike = None) -> Model:
        """Load a shipped model by name (None is "default") or a model folder. A `Model` is returned as it is."""
        if isinstance(model, Model):
            return model
        if model is None or (isinstance(model, str) and model in shipped_names()):
            return _load_shipped(model or "default")
        return _load(Path(model), os.fspath(model))

    @property
    def identity(self) -> str:
        """A digest of all that the model's results depend on."""
        arrays = (array.tobytes() for _, array in sorted(self.arrays.items()))
        return digest(
            *(g for _, g in sorted(self.graphs.items())), *arrays, repr(sorted(self.settings.items())).encode()
        )

    def session(self, graph: str, input_shapes: Sequence[Sequence[int | str]]) -> Session:
        """The ONNX Runtime session of one graph, whose inputs must have the shapes that its user states."""
        if graph not in self._sessions:
            content = self.graphs[graph]
            try:
                session = open_session(content)
            except Exception:  # ONNX Runtime's kinds have no base of their own
                session = None
            if not session or [given.shape for given in session.get_inputs()] != input_shapes:
                raise damaged(self.name, f"{graph}.onnx is not that network")
            self._sessions[graph] = session
        return self._sessions[graph]

    @property
    def band_session(self) -> Session:
        """The session of the per-band network, which every model has."""
        return self.session("bands", _BAND_INPUTS)

    def require(self, network: str, purpose: str) -> None:
        """Refuse a model that lacks a network for some purpose. Every other network works behind the tracker."""
        if network not in {*self.graphs, "tracker"} or "tracker" not in self.settings:
            raise RtlocError(
                f"model {self.name} has no {network} network, which {purpose} needs. Use the default model"
            )

    def start_nmf(self, method: str, gains: Floats | float = 1.0) -> Records:
        """A fresh NMF state with one method's dictionary and settings, for bands that are scaled by `gains`."""
        chosen, atoms = self.settings[method], self.arrays[method] * gains
        atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
        return nmf.start(atoms, chosen.masker_atoms, chosen.speech_sparsity, chosen.masker_sparsity)

    def updated(self, **parts: Mapping[str, Any]) -> Model:
        """A copy with some entries of `graphs`, `arrays`, `settings` or `training` added or replaced."""
        merged: dict[str, Any] = {name: {**getattr(self, name), **entries} for name, entries in parts.items()}
        return replace(self, **merged)

    def save(self, folder: Path) -> None:
        """Write a new model folder."""
        packed = io.BytesIO()
        arrays: dict[str, Any] = dict(self.arrays)
        np.savez(packed, **arrays)
        files = {f"{name}.onnx": graph for name, graph in self.graphs.items()} | {ARRAYS: packed.getvalue()}
        manifest = {
            "format": FORMAT,
            "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in sorted(files.items())},
            "settings": {method: asdict(settings) for method, settings in sorted(self.settings.items())},
            "training": dict(self.training),
        }
        with new_folder(folder) as draft:
            for name, content in files.items():
                (draft / name).write_bytes(content)
            (draft / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


ModelLike = Model | str | os.PathLike[str] | None


def shipped_names() -> list[str]:
    """The models that come with rtloc."""
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{MANIFEST}"))


@cache
def _load_shipped(name: str) -> Model:
    return _load(SHIPPED / name, name)


def damaged(name: str, cause: str) -> RtlocError:
    """The error for a model of which some part cannot be used."""
    return RtlocError(f"model {name} is damaged: {cause}. Copy or train it again")


def _load(folder: Path, name: str) -> Model:
    if not (folder / MANIFEST).is_file():
        raise RtlocError(f"model {name} is neither a folder with a {MANIFEST} nor one of: {', '.join(shipped_names())}")
    try:
        manifest = json.loads(_read(folder / MANIFEST))
        if manifest["format"] > FORMAT:
            raise RtlocError(f"model {name} has format {manifest['format']}; this rtloc reads {FORMAT}. Upgrade rtloc")
        files = {file: _read(folder / Path(file).name) for file in manifest["sha256"]}
        for file, content in files.items():
            if hashlib.sha256(content).hexdigest() != manifest["sha256"][file]:
                raise ValueError(f"{file} does not match its checksum")
        with np.load(io.BytesIO(files.pop(ARRAYS)), allow_pickle=False) as arrays:
            if sum(entry.file_size for entry in arrays.zip.infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"{ARRAYS} unpacks to over {MAX_FILE_BYTES // 2**20} MB")
            settings = {method: Settings(**values) for method, values in manifest["settings"].items()}
            graphs = {Path(file).stem: content for file, content in files.items()}
            # With NumPy before 2.2, rtloc 0.1.0 stored an option of `savez` among the arrays.
            tables = {key: array for key, array in arrays.items() if key != "allow_pickle"}
            model = Model(name, graphs, tables, settings, manifest["training"])
        _check(model)
    except RtlocError:
        raise
    except Exception as error:  # json, zipfile, NumPy and ONNX Runtime each raise kinds of their own
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
            cause = f"{MANIFEST} is not JSON ({cause})"
        raise damaged(name, cause) from error
    return model


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise ValueError(f"{path.name} is missing")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path.name} is over {MAX_FILE_BYTES // 2**20} MB")
    return path.read_bytes()


def _check(model: Model) -> None:
    """Kernels do not check indices, so sizes are checked: here, or by the feature that an array is for."""
    for name, array in model.arrays.items():
        if array.ndim != 2 or array.shape[1] != BANDS or not np.isfinite(array).all():
            raise ValueError(f"the array {name} is not a finite table of {BANDS} bands")
    for method in {"nmf", *(method for method in model.settings if method.startswith("nmf"))}:
        if len(model.arrays[method]) + model.settings[method].masker_atoms > nmf.MAX_ATOMS:
            raise ValueError(f"{method} has more than {nmf.MAX_ATOMS} atoms")
    model.session("bands", _BAND_INPUTS)
