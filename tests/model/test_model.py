import hashlib
import json
import pickle
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from rtloc import HearingAid, Localizer, Model, RtlocError, locate, separate
from rtloc.model.model import SHIPPED
from scripts.support.baseline import Baseline
from scripts.support.helpers import RATE, talker


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SHIPPED / "default", tmp_path / "my model")


def edit(folder, change):
    manifest = json.loads((folder / "manifest.json").read_bytes())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_name_folder_and_loaded_model_give_the_same(folder, tmp_path):
    Model.load(folder).save(tmp_path / "saved")
    models = [None, "default", folder, str(folder), tmp_path / "saved", pickle.loads(pickle.dumps(Model.load()))]
    for model in models:
        np.testing.assert_array_equal(locate(talker(30), RATE, model).posterior, locate(talker(30), RATE).posterior)


def test_model_that_was_saved_with_an_old_numpy_opens(folder):
    with np.load(folder / "arrays.npz") as stored:
        arrays = dict(stored)
    with zipfile.ZipFile(folder / "arrays.npz", "a") as archive, archive.open("allow_pickle.npy", "w") as entry:
        np.save(entry, np.array(False))
    checksum = hashlib.sha256((folder / "arrays.npz").read_bytes()).hexdigest()
    edit(folder, lambda manifest: manifest["sha256"].update({"arrays.npz": checksum}))
    assert set(Model.load(folder).arrays) == set(arrays)
    assert Model.load(folder).identity == Model.load().identity


def test_default_model_is_under_5_mb():
    assert sum(path.stat().st_size for path in (SHIPPED / "default").iterdir()) < 5e6


def test_model_cannot_be_changed():
    model = Model.load()
    with pytest.raises(AttributeError):
        model.name = "other"
    with pytest.raises(TypeError):
        model.settings["nmf"] = None
    with pytest.raises(ValueError, match="read-only"):
        model.arrays["nmf"][0] = 0


def test_saving_never_overwrites(folder):
    with pytest.raises(RtlocError, match="already exists"):
        Model.load("paper").save(folder)
    assert Model.load(folder).identity == Model.load().identity


def test_newer_format_is_refused_by_name(folder):
    edit(folder, lambda manifest: manifest.update(format=2, settings="unknown"))
    with pytest.raises(RtlocError, match=r"my model has format 2.*Upgrade rtloc"):
        Model.load(folder)


@pytest.mark.parametrize("name", ["manifest.json", "bands.onnx", "aid.onnx", "arrays.npz"])
@pytest.mark.parametrize("damage", ["cut", "missing"])
def test_damaged_file_is_refused_by_name(folder, name, damage):
    path = folder / name
    path.write_bytes(path.read_bytes()[:-40]) if damage == "cut" else path.unlink()
    with pytest.raises(RtlocError, match=f"my model.*{name}"):
        Model.load(folder)


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: manifest.pop("settings"),
        lambda manifest: manifest["settings"].pop("nmf"),
        lambda manifest: manifest["sha256"].pop("bands.onnx"),
        lambda manifest: manifest["settings"]["nmf"].update(beta="high"),
        lambda manifest: manifest["settings"]["nmf"].update(beta=float("nan")),
        lambda manifest: manifest["settings"]["nmf"].update(masker_atoms=190),
        lambda manifest: manifest["settings"]["nmf"].update(masker_atoms=10**9),
    ],
)
def test_damaged_settings_are_refused_by_name(folder, change):
    edit(folder, change)
    with pytest.raises(RtlocError, match="my model is damaged"):
        Model.load(folder)


@pytest.mark.parametrize(
    "parts",
    [
        lambda model: {"graphs": {"bands": model.graphs["aid"]}},
        lambda model: {"arrays": {"tracker": model.arrays["tracker"][:-1]}},
        lambda model: {"graphs": {"bands": b"not a graph"}},
        lambda model: {"arrays": {"nmf": np.ones((64, 31))}},
    ],
)
def test_wrong_parts_with_right_checksums_are_refused(tmp_path, parts):
    Model.load().updated(**parts(Model.load())).save(tmp_path / "odd")
    with pytest.raises(RtlocError, match="odd is damaged"):
        Localizer(model=tmp_path / "odd")


def test_engine_computes_what_the_plain_baseline_does():
    paper = Model.load("paper")
    always_active = paper.updated(settings={"nmf": replace(paper.settings["nmf"], activity_floor=0)})
    baseline, localizer = Baseline(), Localizer(RATE, always_active, "nmf")  # the baseline knows no pauses
    for block in np.split(talker(30)[:24_000] - talker(30)[0], 150):
        baseline.process(block)
        np.testing.assert_allclose(localizer.process(block).posterior[0], baseline.posterior, atol=5e-3)
    assert baseline.posterior.max() > 0.1


@pytest.mark.parametrize("graph", ["aid", "separator"])
@pytest.mark.parametrize("content", ["bands", None])
def test_wrong_network_is_refused_when_it_is_needed(graph, content):
    model = Model.load().updated(graphs={graph: Model.load().graphs.get(content, b"not a graph")})
    with pytest.raises(RtlocError, match=f"damaged: {graph}.onnx"):
        HearingAid(model=model) if graph == "aid" else separate(
            talker(30)[: RATE * 2] + talker(-30, 1)[: RATE * 2], RATE, model=model
        )
