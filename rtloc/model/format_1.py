"""The migration of model folders from format 1, which rtloc 0.1.0 wrote.

Format 1 named neither features nor sizes, and kept the tracker as one table. Everything here is a fact of that version,
and must not follow later changes to the networks.
"""

import json

import numpy as np

from rtloc.grid import Floats
from rtloc.io.digest import digest
from rtloc.model.folder import Contents

_PITCH = ["pitch_strength", "pitch", "short_pitch_stability", "long_pitch_stability", "spectral_excess"]
_PER_BAND = [
    *("level", "contrast", "attack", "mahalanobis_distance", "onset_strength", "entropy", "familiarity", "nmf_mask"),
    *("coherence", "persistence", "commonness", "onset_entropy", "onset_familiarity", "onset_consensus"),
    *("harmonicity", "modulation_depth"),
]
_FEATURES = {
    "bands": ["cross_correlation", "ild"],
    "tracker": [
        *("fine_spectrum", *_PITCH, "hop_level", "warm_up", "digital_silence"),
        *(*_PER_BAND, "log_posterior", "onset_log_posterior", "posterior"),
    ],
    "aid": [
        *(*_PER_BAND, "speech_mask", "target_match", "onset_target_match", "interferer_match"),
        *("onset_interferer_match", "sector_match", "target_presence", "interferer_presence", "activity"),
        *("first_posterior_snr", "second_posterior_snr", "first_prior_snr", "second_prior_snr"),
        *("first_beam_share", "second_beam_share", *_PITCH),
    ],
    "separator": [
        *("level", "contrast", "first_beam_share", "second_beam_share", "own_mask", "others_mask", "ratio_mask"),
        *("beam_contrast", "frequency", "second_pass"),
    ],
}
_TRACKER_SIZES = {
    "embedding": 80,
    "memory": 96,
    "band_context": 4,
    "band_hidden": 24,
    "weight_sets": 5,
    "direction_hidden": 32,
    "direction_memory": 24,
}
# The table's layers in order, with their inputs and outputs. For every 32 outputs, a layer has a row of biases and
# then a row for each input.
_LAYERS = {
    "embed": (328, 80),
    "lstm": (176, 384),
    "contexts": (96, 192),
    "band_hidden": (20, 24),
    "band_output": (24, 6),
    "band_bias": (6, 32),
    "neighbours": (45, 32),
    "map_peaks": (15, 32),
    "gate": (32, 24),
    "value": (32, 24),
    "summarise": (24, 32),
    "read_summary": (32, 24),
    "read": (24, 24),
    "heads": (3, 32),
}
# The shipped models of 0.1.0, by the digest of the parts that a calibration left unchanged.
_SHIPPED = {"b5dd34f80023": "default", "4411d16a6a43": "paper"}


def _tracker_tensors(table: Floats) -> dict[str, Floats]:
    ends = np.cumsum([(inputs + 1) * -(-outputs // 32) for inputs, outputs in _LAYERS.values()])
    if table.shape != (ends[-1], 32):
        raise ValueError(f"the tracker's table does not have {ends[-1]} rows of 32")
    weight, bias = {}, {}
    for (name, (inputs, outputs)), rows in zip(_LAYERS.items(), np.split(table, ends[:-1]), strict=True):
        matrix = np.hstack(list(rows.reshape(-1, inputs + 1, 32)))[:, :outputs]
        weight[name] = matrix[1:].T
        bias[name] = matrix[0]

    halved = np.repeat(np.array([1, 1, 0.5, 1], np.float32), 96)  # the table holds the third gate doubled
    lstm, lstm_bias = weight.pop("lstm") * halved[:, None], bias.pop("lstm") * halved
    tensors = {
        "lstm.weight_ih_l0": lstm[:, 96:],
        "lstm.weight_hh_l0": lstm[:, :96],
        "band_bias": weight.pop("band_bias"),
    }
    tensors |= {"lstm.bias_ih_l0": lstm_bias, "lstm.bias_hh_l0": np.zeros_like(lstm_bias)}
    contexts = weight.pop("contexts")
    heads = weight.pop("heads").T
    for name, part in {"band": slice(128), "direction": slice(128, 160), "summary": slice(160, 192)}.items():
        weight[f"{name}_context"] = contexts[part]
        bias[f"{name}_context"] = bias["contexts"][part]
    weight["direction_head"] = heads[:2, :24]
    bias["direction_head"] = bias["heads"][:2]
    weight["activity_head"] = heads[2:]
    bias["activity_head"] = bias["heads"][2:3]

    without_bias = {"band_output", "neighbours", "map_peaks", "value", "summarise", "read"}
    tensors |= {f"{name}.weight": weight[name] for name in weight}
    tensors |= {f"{name}.bias": bias[name] for name in weight if name not in without_bias}
    return {f"tracker.{name}": tensor for name, tensor in tensors.items()}


def _calibrated_from(stored: Contents, tensors: dict[str, Floats]) -> str | None:
    """Name the shipped model of which a folder is a calibration, unless something else in it was changed too."""
    graphs = (graph for name, graph in sorted(stored.graphs.items()) if name != "bands")
    weights = (tensor.tobytes() for _, tensor in sorted(tensors.items()))
    return _SHIPPED.get(digest(*graphs, *weights, json.dumps(stored.settings, sort_keys=True).encode()))


def migrate(stored: Contents) -> Contents:
    """Convert the contents of a folder of format 1. Its networks have no test vectors."""
    arrays = dict(stored.tensors)
    tensors = _tracker_tensors(arrays.pop("tracker")) if "tracker" in arrays else {}
    networks: dict[str, dict] = {name: {"features": _FEATURES[name]} for name in _FEATURES if name in stored.graphs}
    if tensors:
        networks["tracker"] = {"features": _FEATURES["tracker"], "sizes": _TRACKER_SIZES}
    # Two other arrays may be there, and are of no use now. "level_differences" served the check for a mismatch, which
    # now asks the per-band network. With NumPy before 2.2, the option "allow_pickle" of `savez` was stored as an array.
    tensors |= {f"{method}.atoms": atoms for method, atoms in arrays.items() if method.startswith("nmf")}
    if "calibration" in stored.training and (base := _calibrated_from(stored, tensors)):
        settings = {method: {"confidence_side": 0.0} for method in stored.settings}
        training = {"calibration": stored.training["calibration"]}
        return Contents({"bands": stored.graphs["bands"]}, {}, {"bands": networks["bands"]}, settings, training, base)
    return stored._replace(tensors=tensors, networks=networks)
