import hashlib
import json
import pickle
import shutil
import zipfile
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest

from rtloc import HearingAid, Localizer, Model, RtlocError, locate, separate
from rtloc.demo import CLIP
from rtloc.localization.tracker import tracker
from rtloc.model.model import SHIPPED
from scripts.support.baseline import Baseline
from scripts.support.helpers import RATE, assert_refused, clip, run, talker

FORMAT_1 = Path(__file__).parents[1] / "format_1"  # written by commit 9d8811a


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


@pytest.fixture
def later_default(monkeypatch):
    """Call it to ship a default model with another tracker, as a later version would."""

    def ship():
        default = Model.load()
        settings = replace(default.settings["tracker"], activity_floor=0.5)
        tensors = {"activity_head.bias": default.tensors["tracker.activity_head.bias"] - 1}
        later = tracker.SPEC.install(default, None, tensors, default.networks["tracker"]["sizes"])
        later = later.updated(settings={"tracker": settings})
        monkeypatch.setattr("rtloc.model.model._load_shipped", lambda name: later)
        return later

    return ship


@pytest.mark.parametrize("format", [1, 2])
def test_calibration_gains_from_a_later_default_model(format, later_default, tmp_path):
    stored = FORMAT_1 / "calibration"
    before = Model.load(stored)
    if format == 2:
        before.save(stored := tmp_path / "saved")
        assert Model.load(stored).identity == before.identity
    later = later_default()
    after = Model.load(stored)
    np.testing.assert_equal(dict(after.tensors), dict(later.tensors))
    assert after.settings["tracker"] == replace(later.settings["tracker"], confidence_side=0)
    assert after.graphs["bands"] == before.graphs["bands"] != later.graphs["bands"]
    assert len(locate(talker(30), RATE, after)) == len(talker(30)) // 160


def test_calibration_of_a_model_that_is_not_shipped_is_refused_by_name(tmp_path):
    Model.load(FORMAT_1 / "calibration").save(tmp_path / "saved")
    edit(tmp_path / "saved", lambda manifest: manifest.update(base="../../elsewhere"))
    with pytest.raises(RtlocError, match=r"saved is a calibration of .*elsewhere"):
        Model.load(tmp_path / "saved")


@pytest.mark.parametrize("name", ["model", "calibration"])
def test_format_1_gives_the_results_that_its_version_gave(name, monkeypatch):
    # A calibration follows the shipped default, so that must be the default of its version.
    released = Model.load(FORMAT_1 / "model")
    monkeypatch.setattr("rtloc.model.model._load_shipped", lambda name: released)
    with np.load(FORMAT_1 / "posteriors.npz") as stored:
        # The weighted methods have changed since in how they forget during pauses, but not in what they find.
        result = locate(clip()[: 2 * RATE], RATE, FORMAT_1 / name).posterior[9::10]
        np.testing.assert_allclose(result, stored[f"{name} tracker"], atol=1e-3)
        result = locate(clip()[: 2 * RATE], RATE, FORMAT_1 / name, "nmf-offline").posterior[9::10]
        assert result[-1].argmax() == stored[f"{name} nmf-offline"][-1].argmax()


def test_format_1_opens_whole_and_saves_as_format_2(tmp_path):
    manifest = json.loads((FORMAT_1 / "model" / "manifest.json").read_bytes())
    Model.load(FORMAT_1 / "model").save(tmp_path / "saved")
    model = Model.load(tmp_path / "saved")
    assert model.base is None
    stored = {method: settings | {"confidence_motion": 0} for method, settings in manifest["settings"].items()}
    assert {method: asdict(settings) for method, settings in model.settings.items()} == stored
    assert model.training == manifest["training"]
    assert model.graphs == {path.stem: path.read_bytes() for path in (FORMAT_1 / "model").glob("*.onnx")}
    with np.load(FORMAT_1 / "model" / "arrays.npz") as arrays:
        for method in ("nmf", "nmf-offline"):
            np.testing.assert_array_equal(model.tensors[f"{method}.atoms"], arrays[method])
    mixture = talker(30)[: 2 * RATE] + talker(-30, 1)[: 2 * RATE]
    np.testing.assert_allclose(separate(mixture, RATE, model=model).azimuths, [30, -30], atol=8)
    assert HearingAid(RATE, model).process(mixture).std() == pytest.approx(mixture.std(), rel=0.3)


def test_format_1_calibration_that_was_edited_keeps_all_that_it_holds(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "calibration", tmp_path / "edited")
    edit(folder, lambda manifest: manifest["settings"]["tracker"].update(activity_floor=0.4))
    assert (Model.load(folder).base, Model.load(folder).settings["tracker"].activity_floor) == (None, 0.4)


@pytest.mark.parametrize("name", ["model", "calibration"])
def test_format_1_that_was_saved_with_an_old_numpy_opens(tmp_path, name):
    folder = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    with zipfile.ZipFile(folder / "arrays.npz", "a") as archive, archive.open("allow_pickle.npy", "w") as entry:
        np.save(entry, np.array(False))
    checksum = hashlib.sha256((folder / "arrays.npz").read_bytes()).hexdigest()
    edit(folder, lambda manifest: manifest["sha256"].update({"arrays.npz": checksum}))
    old, usual = Model.load(folder), Model.load(FORMAT_1 / name)
    assert (old.identity, old.base) == (usual.identity, usual.base)


def test_default_model_is_under_5_mb():
    assert sum(path.stat().st_size for path in (SHIPPED / "default").iterdir()) < 5e6


def test_model_cannot_be_changed():
    model = Model.load()
    with pytest.raises(AttributeError):
        model.name = "other"
    with pytest.raises(TypeError):
        model.settings["nmf"] = None
    with pytest.raises(ValueError, match="read-only"):
        model.tensors["nmf.atoms"][0] = 0


def test_saving_never_overwrites(folder):
    with pytest.raises(RtlocError, match="already exists"):
        Model.load("paper").save(folder)
    assert Model.load(folder).identity == Model.load().identity


def test_newer_format_is_refused_by_name(folder):
    edit(folder, lambda manifest: manifest.update(format=3, settings="unknown"))
    with pytest.raises(RtlocError, match=r"my model has format 3.*Upgrade rtloc"):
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
        lambda manifest: manifest["networks"].update(tracker=7),
        lambda manifest: manifest["networks"]["tracker"].pop("sizes"),
        lambda manifest: manifest["networks"]["tracker"]["sizes"].update(memory=10**9),
        lambda manifest: manifest["networks"]["tracker"]["sizes"].update(memory=96.0),
        lambda manifest: manifest["networks"]["tracker"]["sizes"].pop("feedback"),
        lambda manifest: manifest["networks"]["tracker"]["sizes"].update(feedback=1),
        lambda manifest: manifest["networks"]["tracker"]["test_vector"].update(mask="high"),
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
        Localizer(model=folder)


@pytest.mark.parametrize(
    "parts",
    [
        lambda model: {"graphs": {"bands": model.graphs["aid"]}},
        lambda model: {"tensors": {"tracker.gate.weight": model.tensors["tracker.gate.weight"].T}},
        lambda model: {"graphs": {"bands": b"not a graph"}},
        lambda model: {"tensors": {"nmf.atoms": np.ones((64, 31))}},
    ],
)
def test_wrong_parts_with_right_checksums_are_refused(tmp_path, parts):
    Model.load().updated(**parts(Model.load())).save(tmp_path / "odd")
    with pytest.raises(RtlocError, match="odd is damaged"):
        Localizer(model=tmp_path / "odd")


@pytest.mark.parametrize("command", ["locate", "aid", "separate"])
def test_model_that_does_not_fit_is_reported_once_for_many_files(folder, tmp_path, command):
    edit(folder, lambda manifest: manifest["networks"]["tracker"]["features"].reverse())
    (tmp_path / "in").mkdir()
    for name in "abc":
        shutil.copy(CLIP, tmp_path / "in" / f"{name}.flac")
    output = [] if command == "locate" else ["--output", tmp_path / "out"]
    assert_refused(run(command, tmp_path / "in", "--model", folder, *output), "my model does not fit", "fine_spectrum")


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
