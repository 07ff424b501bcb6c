"""A network's weights are tied to its features: by their names, and by the values of a test vector."""

import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

import rtloc
from rtloc import Localizer, Model, RtlocError
from rtloc.aid import classifier, enhancer
from rtloc.frontend import band_network
from rtloc.localization.tracker import tracker
from rtloc.model.model import SHIPPED, shipped_names
from rtloc.separation import refinement

SPECS = {spec.name: spec for spec in (band_network.SPEC, tracker.SPEC, enhancer.SPEC, classifier.SPEC, refinement.SPEC)}


def refusal(spec, **changes):
    """What a changed spec says of a fresh copy of the default model."""
    with pytest.raises(RtlocError) as error:
        replace(spec, **changes).require(Model.load().updated(), "this test")
    return str(error.value)


@pytest.mark.parametrize("name", shipped_names())
def test_shipped_model_fits_the_features_of_this_code(name):
    model = Model.load(name).updated()
    for network, entry in model.networks.items():
        spec = SPECS.get(network) or band_network.spec_of(network)
        spec.require(model, "this test")
        assert set(entry["test_vector"]) > set(spec.features)


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_features_in_another_order_are_named(spec):
    *others, first, second = spec.features
    assert f"reads {first} where this rtloc gives {second}" in refusal(spec, features=[*others, second, first])
    assert "reads nothing where this rtloc gives more" in refusal(spec, features=[*spec.features, "more"])


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_any_feature_that_is_zeroed_scaled_or_swapped_is_named(spec):
    values = spec.probe(Model.load())
    changes = [{name: factor * values[name]} for name in spec.features for factor in (0, 1.05, -1)]
    changes += [{a: values[b], b: values[a]} for a, b in combinations(spec.features, 2)]
    for change in changes:
        message = refusal(spec, probe=lambda _, change=change: values | change)
        assert set(message.partition("other values of ")[2].partition(" than")[0].split(", ")) == set(change)


def test_weights_that_do_not_give_the_test_vector_are_refused():
    default = Model.load()
    weight = default.tensors["tracker.band_hidden.weight"]
    swapped = weight[:, np.r_[1, 0, 2 : weight.shape[1]]]
    with pytest.raises(RtlocError, match=r"damaged: the tracker network does not give its test vector's .*mask"):
        Localizer(model=default.updated(tensors={"tracker.band_hidden.weight": swapped}))


def test_edit_that_swaps_one_pair_of_features_and_zeroes_another_is_named(tmp_path):
    package = shutil.copytree(Path(rtloc.__file__).parent, tmp_path / "rtloc", ignore=shutil.ignore_patterns("__py*"))
    shutil.copytree(SHIPPED, tmp_path / "models")
    path = package / "localization" / "tracker" / "features.py"
    source = path.read_text().replace("_agreement(persistent,", "_agreement(SWAPPED,")
    source = source.replace("_agreement(familiar,", "_agreement(persistent,").replace("SWAPPED", "familiar")
    path.write_text(source.replace("1.5 * entropy - 1.2", "0.0"))
    # Interpreted kernels spare the copy from compiling.
    command = [
        sys.executable,
        "-c",
        "import os; os.environ['NUMBA_DISABLE_JIT'] = '1'; import rtloc; rtloc.Localizer()",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "tracker network was trained on other values of entropy, familiarity, persistence than" in result.stderr
