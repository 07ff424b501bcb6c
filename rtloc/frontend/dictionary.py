"""The speech dictionaries of a model's NMF methods."""

import numpy as np

from rtloc.dsp import nmf
from rtloc.grid import BANDS, Floats, Records
from rtloc.model.model import Model
from rtloc.model.settings import Settings


def with_dictionary(model: Model, method: str, atoms: Floats, settings: Settings) -> Model:
    """Return the model with new speech `atoms` (atoms, bands) and settings for one method."""
    return model.updated(tensors={f"{method}.atoms": atoms}, settings={method: settings})


def start_nmf(model: Model, method: str, gains: Floats | float = 1.0) -> Records:
    """Make a fresh NMF state with one method's dictionary and settings, for bands that are scaled by `gains`."""
    atoms = model.tensor(f"{method}.atoms", (None, BANDS)) * gains
    if method not in model.settings:
        raise model.damaged(f"it lacks the settings of {method}")
    settings = model.settings[method]
    if len(atoms) + settings.masker_atoms > nmf.MAX_ATOMS:
        raise model.damaged(f"{method} has more than {nmf.MAX_ATOMS} atoms")
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    return nmf.start(atoms, settings.masker_atoms, settings.speech_sparsity, settings.masker_sparsity)
