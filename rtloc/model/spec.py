"""What ties a network's weights to the features that it was trained on.

A model stores the names of each network's features, and a test vector: a summary of what each feature and each output
was on a fixed input, when the network was trained. Both are checked before the network is first used.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from rtloc.errors import ModelError
from rtloc.grid import Floats
from rtloc.model.model import Model

_TOLERANCE = 0.01  # of a feature's RMS; processors differ by far less


class Features:
    """A list of named features, each of which fills one or more rows of an array."""

    def __init__(self) -> None:
        self.rows: dict[str, slice] = {}
        self.size = 0

    def add(self, name: str, rows: int = 1) -> int:
        """Append a feature, and return the index of its first row."""
        self.rows[name] = slice(self.size, self.size + rows)
        self.size += rows
        return self.size - rows

    def extend(self, names: Iterable[str]) -> int:
        """Append features of one row each, and return the index of the first."""
        return min([self.add(name) for name in names])

    def split(self, values: Floats, axis: int) -> dict[str, Floats]:
        """Cut an array, whose `axis` runs over the rows, into each feature's values."""
        return {name: values.swapaxes(0, axis)[rows] for name, rows in self.rows.items()}


def _summarise(values: Floats) -> list[float]:
    """Return the RMS, the mean, and a projection that tells one order of the values from another."""
    flat = values.ravel().astype(float)
    weights = np.sin(np.arange(len(flat)) ** 2 % 1009) / np.sqrt(len(flat))
    return [float(f"{total:.4g}") for total in (np.mean(flat**2) ** 0.5, flat.mean(), flat @ weights)]


@dataclass(frozen=True)
class NetworkSpec:
    """What a part of rtloc declares about its network."""

    name: str
    features: Sequence[str]
    probe: Callable[[Model], Mapping[str, Floats]]
    """Computes the features of a fixed input and runs the network on them. Returns features and outputs by name.

    It must depend on no other network, so that one can be replaced without the others.
    """

    def install(
        self,
        model: Model,
        graph: bytes | None = None,
        tensors: Mapping[str, Floats] | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> Model:
        """Return the model with newly trained weights for this network, and with their test vector."""
        entry: dict[str, Any] = {"features": list(self.features)} | ({"sizes": dict(sizes)} if sizes else {})
        model = model.updated(
            graphs={self.name: graph} if graph else {},
            tensors={f"{self.name}.{name}": tensor for name, tensor in (tensors or {}).items()},
            networks={self.name: entry},
        )
        vector = {name: _summarise(values) for name, values in self.probe(model).items()}
        return model.updated(networks={self.name: entry | {"test_vector": vector}})

    def require(self, model: Model, purpose: str) -> None:
        """Refuse a model that lacks this network, or whose network does not fit the features of this rtloc."""
        if self.name not in model.networks:
            raise ModelError(
                f"model {model.name} has no {self.name} network, which {purpose} needs. Use the default model"
            )
        model.cached(f"{self.name} is verified", lambda: self._verify(model))

    def _verify(self, model: Model) -> None:
        try:
            features = list(model.networks[self.name]["features"])
            stored = model.networks[self.name].get("test_vector", {})
            vector = {name: np.array(summary, float).reshape(3) for name, summary in stored.items()}
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise model.damaged(f"its manifest does not describe the {self.name} network") from error
        for trained_on, computed in zip_longest(features, self.features, fillvalue="nothing"):
            if trained_on != computed:
                raise self._misfit(model, f"reads {trained_on} where this rtloc gives {computed}")

        values = self.probe(model)
        different = [
            name
            for name, summary in vector.items()
            if name not in values or not np.allclose(_summarise(values[name]), summary, 0, _TOLERANCE * summary[0])
        ]
        if changed := [name for name in different if name in features]:
            raise self._misfit(model, f"was trained on other values of {', '.join(changed)} than this rtloc computes")
        if different:
            raise model.damaged(f"the {self.name} network does not give its test vector's {', '.join(different)}")

    def _misfit(self, model: Model, cause: str) -> ModelError:
        return ModelError(
            f"model {model.name} does not fit this rtloc: its {self.name} network {cause}. Train it again, or use the "
            "version of rtloc that trained it"
        )
