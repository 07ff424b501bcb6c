"""Which combiner each method is."""

from rtloc.errors import RtlocError
from rtloc.grid import DIRECTIONS, RATE
from rtloc.localization.combiner import Combiner
from rtloc.localization.tracker.tracker import Tracker
from rtloc.localization.weighted.combiners import Apab, OfflineNmf, OnlineNmf, Weighted
from rtloc.model.model import Model
from rtloc.timing import StageTimer, untimed

_Method = type[Tracker] | type[Weighted]

CAUSAL: dict[str, _Method] = {"tracker": Tracker, "nmf": OnlineNmf, "apab": Apab, "unweighted": Weighted}
# All but the first are variants that only the paper's model has.
OFFLINE: dict[str, _Method] = dict.fromkeys(("nmf-offline", "nmf-rev", "nmf-sdr", "nmf-high-rank"), OfflineNmf)


def methods_of(model: Model) -> list[str]:
    """List the methods that a model has settings for."""
    return [method for method in CAUSAL | OFFLINE if method in model.settings]


def check_method(model: Model, method: str) -> None:
    """Refuse a method that the model does not have."""
    if method not in methods_of(model):
        raise RtlocError(f"model {model.name} has no method {method!r}. Choose one of: {', '.join(methods_of(model))}")


def new_combiner(
    model: Model, method: str, sample_rate: int = RATE, timer: StageTimer = untimed, directions: int = DIRECTIONS
) -> Combiner:
    """Make a method's combiner, with a fresh state."""
    check_method(model, method)
    return (CAUSAL | OFFLINE)[method](model, method, sample_rate, timer, directions)
