"""Which combiner each method is."""

from rtloc.combiners.tracker import Tracker
from rtloc.combiners.weighted import Apab, OfflineNmf, OnlineNmf, Weighted
from rtloc.errors import RtlocError
from rtloc.grid import RATE
from rtloc.model import Model

Combiner = Tracker | Weighted

CAUSAL: dict[str, type[Combiner]] = {"tracker": Tracker, "nmf": OnlineNmf, "apab": Apab, "unweighted": Weighted}
# The last two are the paper's variants, which only the paper's model has.
OFFLINE: dict[str, type[Combiner]] = {"nmf-offline": OfflineNmf, "nmf-rev": OfflineNmf, "nmf-sdr": OfflineNmf}


def methods_of(model: Model) -> list[str]:
    """The methods that a model has what it takes for."""
    return [method for method in CAUSAL | OFFLINE if method in model.settings]


def new_combiner(model: Model, method: str, sample_rate: int = RATE) -> Combiner:
    """A fresh combiner."""
    if method not in methods_of(model):
        raise RtlocError(f"model {model.name} has no method {method!r}. Choose one of: {', '.join(methods_of(model))}")
    return (CAUSAL | OFFLINE)[method](model, method, sample_rate)
