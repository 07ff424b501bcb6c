"""A model: the stored weights and fitted settings that any number of streams share."""

from __future__ import annotations  # so that help() shows the types by their short names

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from rtloc.errors import ModelError, RtlocError
from rtloc.grid import Floats
from rtloc.io.digest import digest
from rtloc.model import format_1
from rtloc.model.folder import MANIFEST, Contents, read_folder, write_folder
from rtloc.model.onnx_session import Session, open_session
from rtloc.model.settings import Settings

_PACKAGE = Path(__file__).parents[1]
# A wheel has the models inside the package, and a checkout has them beside it.
SHIPPED = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"
_PARTS = ("graphs", "tensors", "networks", "settings", "training")

type Shape = Sequence[int | None]
"""The length of each axis; None allows any."""


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """The weights and settings of rtloc's networks and methods. It is immutable. Get one from `Model.load`."""

    name: str
    graphs: Mapping[str, bytes] = field(default_factory=dict)
    """The ONNX graphs, by the name of their network."""
    tensors: Mapping[str, Floats] = field(default_factory=dict)
    """The weights that kernels run with, by names such as "tracker.embed.weight"."""
    networks: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Each network's features, sizes and test vector, which `rtloc.model.spec` writes and checks."""
    settings: Mapping[str, Settings] = field(default_factory=dict)
    """The fitted settings of each method."""
    training: Mapping[str, Any] = field(default_factory=dict)
    """The data and the command that made the model."""
    base: str | None = None
    """The shipped model that this one is a calibration of. `save` then stores only what differs from it."""
    _cache: dict[str, Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        tensors = {name: np.array(tensor, np.float32, order="C") for name, tensor in self.tensors.items()}
        for tensor in tensors.values():
            tensor.flags.writeable = False
        object.__setattr__(self, "tensors", tensors)
        for part in _PARTS:
            object.__setattr__(self, part, MappingProxyType(dict(getattr(self, part))))

    def __repr__(self) -> str:
        return f"<rtloc.Model {self.name!r}{f', calibrated from {self.base!r}' if self.base else ''}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.name, *(dict(getattr(self, part)) for part in _PARTS), self.base)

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
        graphs = (graph for _, graph in sorted(self.graphs.items()))
        tensors = (tensor.tobytes() for _, tensor in sorted(self.tensors.items()))
        return digest(*graphs, *tensors, repr(sorted(self.settings.items())).encode())

    @property
    def is_shipped(self) -> bool:
        """Whether this is one of the models that come with rtloc, unchanged."""
        return self.name in shipped_names() and self is _load_shipped(self.name)

    def cached[Value](self, key: str, compute: Callable[[], Value]) -> Value:
        """Compute something from this model once, for all the streams that share it."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def damaged(self, cause: str) -> ModelError:
        """Make the error for a part of this model that cannot be used."""
        return _damaged(self.name, cause)

    def tensor(self, name: str, shape: Shape) -> Floats:
        """Return a tensor, which must be finite and of the given shape. Kernels rely on this check."""
        if name not in self.tensors:
            raise self.damaged(f"it lacks the tensor {name}")
        tensor = self.tensors[name]
        if not _has_shape(tensor.shape, shape):
            raise self.damaged(f"the tensor {name} has the shape {tensor.shape}, not {tuple(shape)}")
        if not np.isfinite(tensor).all():
            raise self.damaged(f"the tensor {name} holds values that are not finite")
        return tensor

    def session(self, graph: str, inputs: Mapping[str, Shape]) -> Session:
        """Return the ONNX Runtime session of a graph, which must have the given inputs."""

        def open_checked() -> Session:
            try:
                session = open_session(self.graphs[graph])
            except Exception as error:  # ONNX Runtime's exceptions have no base class of their own
                raise self.damaged(f"{graph}.onnx is missing, or is not an ONNX graph") from error
            shapes = {given.name: given.shape for given in session.get_inputs()}
            if shapes.keys() != inputs.keys() or not all(_has_shape(shapes[name], inputs[name]) for name in inputs):
                raise self.damaged(f"{graph}.onnx does not have the inputs of that network")
            return session

        return self.cached(f"{graph}.onnx", open_checked)

    def updated(self, **parts: Mapping[str, Any]) -> Model:
        """Return a copy with entries of `graphs`, `tensors`, `networks`, `settings` or `training` added or replaced."""
        merged: dict[str, Any] = {part: {**getattr(self, part), **entries} for part, entries in parts.items()}
        return replace(self, **merged)

    def as_base(self) -> Model:
        """Return a copy to calibrate. If this model is shipped, the copy will store only what differs from it."""
        return replace(self, base=self.name if self.is_shipped else self.base)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a new model folder."""
        base = _load_shipped(self.base) if self.base else Model("")
        changed = {part: _changes(getattr(self, part), getattr(base, part)) for part in _PARTS}
        for method, settings in changed["settings"].items():
            before = asdict(base.settings[method]) if method in base.settings else {}
            changed["settings"][method] = _changes(asdict(settings), before)
        write_folder(Path(folder), Contents(**changed, base=self.base))


type ModelLike = Model | str | os.PathLike[str] | None


def _has_shape(actual: Sequence[Any], shape: Shape) -> bool:
    return len(actual) == len(shape) and all(wanted in (None, n) for n, wanted in zip(actual, shape, strict=True))


def _changes(entries: Mapping[str, Any], before: Mapping[str, Any]) -> dict[str, Any]:
    def is_same(value: Any, old: Any) -> bool:
        return np.array_equal(value, old) if isinstance(value, np.ndarray) else value == old

    return {name: value for name, value in entries.items() if name not in before or not is_same(value, before[name])}


def _damaged(name: str, cause: str) -> ModelError:
    return ModelError(f"model {name} is damaged: {cause}. Copy or train it again")


def shipped_names() -> list[str]:
    """List the models that come with rtloc."""
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{MANIFEST}"))


@cache
def _load_shipped(name: str) -> Model:
    return _load(SHIPPED / name, name)


def _load(folder: Path, name: str) -> Model:
    if not (folder / MANIFEST).is_file():
        raise RtlocError(f"model {name} is neither a folder with a {MANIFEST} nor one of: {', '.join(shipped_names())}")
    try:
        version, stored = read_folder(folder, name)
        return _assemble(format_1.migrate(stored) if version == 1 else stored, name)
    except RtlocError:
        raise
    except Exception as error:  # json, zipfile and NumPy each raise exceptions of their own
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise _damaged(name, cause) from error


def _assemble(stored: Contents, name: str) -> Model:
    """Lay a folder's contents over those of its base, if it has one."""
    if stored.base not in (None, *shipped_names()):
        raise RtlocError(f"model {name} is a calibration of {stored.base!r}, which this rtloc lacks. Upgrade rtloc")
    base = _load_shipped(stored.base) if stored.base else Model("")
    settings = {
        method: replace(base.settings.get(method, Settings()), **values) for method, values in stored.settings.items()
    }
    parts = {part: getattr(stored, part) for part in _PARTS} | {"settings": settings}
    return replace(base, name=name, base=stored.base).updated(**parts)
