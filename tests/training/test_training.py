import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from functools import partial

import joblib
import numpy as np
import psutil
import pytest

torch = pytest.importorskip("torch", reason='needs PyTorch: pip install ".[train]"')

from rtloc import HearingAid, Model, RtlocError, locate, separate
from rtloc.localization.methods import methods_of
from rtloc.localization.tracker.network import Sizes
from rtloc.progress import quiet
from rtloc.scenes.dynamic import DynamicScene
from rtloc.scenes.heads import Head
from rtloc.scenes.protocol import place, standard
from rtloc.scenes.rooms import SimulatedRoom
from rtloc.separation import refinement
from rtloc.training import fitting, pipeline
from rtloc.training.aid.network import AidNetwork
from rtloc.training.aid.train import fit_aid
from rtloc.training.bands.calibration import calibrate
from rtloc.training.classifier.dataset import ClassifiedSounds
from rtloc.training.classifier.train import fit_classifier
from rtloc.training.conditions import HeadCondition, whole_circle
from rtloc.training.gated_mean import gated_mean, scanned_gated_mean
from rtloc.training.separator.network import Separator
from rtloc.training.separator.train import fit_separator
from rtloc.training.sounds import Sounds
from rtloc.training.tracker.dataset import Batches
from rtloc.training.tracker.export import with_tracker
from rtloc.training.tracker.labels import main_talker
from rtloc.training.tracker.network import TrackerNetwork
from rtloc.training.tracker.train import fit_tracker
from rtloc.training.weighted import tuning
from rtloc.training.workers import SceneWorkers
from scripts.support import rig
from scripts.support.helpers import COMMAND, RATE, assert_refused, run, sentence, talker, write_sofa
from tests.io.test_outputs import default_signals, posix_only

EFFORT = 0.0003


class Stopped(Exception):
    pass


def stop_at(stage, done=0):
    def report(name, count, total):
        if name == stage and count >= done:
            raise Stopped

    return report


def test_stopped_training_resumes_and_ends_as_an_unbroken_run(own_data, tmp_path):
    result = run("train", "--output", tmp_path / "whole", "--effort", EFFORT, env={"RTLOC_DATA": str(own_data)})
    assert result.returncode == 0, result.stderr
    for stage in ("Tuning beta of apab", "Training the tracker"):
        with pytest.raises(Stopped):
            pipeline.train(own_data, tmp_path / "broken", effort=EFFORT, report=stop_at(stage))
        assert not (tmp_path / "broken").exists()
    with pytest.raises(RtlocError, match="differs in: command"):
        pipeline.train(own_data, tmp_path / "broken", seed=1, effort=EFFORT)
    model = pipeline.train(own_data, tmp_path / "broken", effort=EFFORT, report=stop_at("Tuning beta of apab"))
    assert model.identity == Model.load(tmp_path / "whole").identity
    assert methods_of(model) == methods_of(Model.load())
    assert {path.name for path in tmp_path.iterdir()} == {"whole", "broken"}
    manifest = (tmp_path / "whole" / "manifest.json").read_text()
    assert set(json.loads(manifest)["training"]["data"]) >= {"speech/train", "heads/train"}
    assert str(own_data) not in manifest
    assert_refused(run("train", "--output", tmp_path / "whole", "--data", own_data), "already exists")


def test_tracker_recipe_starts_from_the_default_and_stores_only_its_tracker(own_data, tmp_path):
    model = pipeline.train(own_data, tmp_path / "mine", "tracker", effort=EFFORT)
    assert {path.name for path in (tmp_path / "mine").iterdir()} == {"manifest.json", "arrays.npz"}
    assert (model.base, model.networks["tracker"]["sizes"]["feedback"]) == ("default", 3)
    assert locate(talker(30), RATE, model).overall_azimuth == pytest.approx(30, abs=5)


def test_papers_recipe_gives_every_system_of_the_paper(own_data, tmp_path):
    model = pipeline.train(own_data, tmp_path / "paper", "paper", effort=0.07)
    assert set(model.settings) == set(Model.load("paper").settings)
    assert locate(talker(30), RATE, model, "unweighted").overall_azimuth == pytest.approx(30, abs=5)


def test_training_without_its_data_is_refused(tmp_path):
    assert_refused(run("train", "--output", tmp_path / "model", "--data", tmp_path / "nowhere"), "does not exist")
    assert not list(tmp_path.iterdir())


def test_fitting_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "_SAVE_EVERY", -1)

    def fitted(checkpoint, report):
        torch.manual_seed(0)
        layer, steps = torch.nn.Linear(8, 8), []

        def loss_at(step):
            steps.append(step)
            x = torch.randn(32, 8, generator=torch.Generator().manual_seed(step))
            return (layer(x) - x).square().mean()

        fitting.fit(layer, loss_at, 200, 0.05, checkpoint, "fit", report)
        return layer.weight.detach(), steps

    with pytest.raises(Stopped):
        fitted(tmp_path / "state.pt", stop_at("fit", 90))
    (resumed, steps), (whole, _) = fitted(tmp_path / "state.pt", quiet), fitted(None, quiet)
    assert steps[0] == 89
    assert torch.equal(resumed, whole)
    np.testing.assert_allclose(whole, np.eye(8), atol=0.02)


@pytest.mark.parametrize("run", [gated_mean, scanned_gated_mean])
def test_gated_mean_follows_its_recurrence_and_has_the_right_gradient(run):
    torch.manual_seed(0)
    gates, values = torch.rand(2, 11, 3, dtype=torch.float64, requires_grad=True)
    state = first = torch.ones(3, dtype=torch.float64)
    for gate, value, result in zip(gates, values, run(gates, values, first), strict=True):
        state = state + gate * (value - state)
        assert torch.allclose(result, state)
    assert torch.autograd.gradcheck(run, (gates, values, first))


@pytest.mark.parametrize(
    "sizes", [Sizes(128, 50, 3, 33, 12, 45, 70), Sizes(1, 1, 1, 1, 1, 1, 1)], ids=["large", "tiny"]
)
def test_tracker_of_other_sizes_trains_exports_and_runs(tmp_path, sizes):
    default = Model.load()
    conditions = [HeadCondition([Head.sphere()], default, 1.0), *whole_circle(default, 0)]
    # The export raises unless the kernel gives PyTorch's outputs.
    fit_tracker(default, conditions, Sounds(), sizes, 6, 2, 0, tmp_path / "state.pt", quiet).save(tmp_path / "model")
    model = Model.load(tmp_path / "model")
    assert model.tensors["tracker.embed.weight"].shape == (sizes.embedding, 328)
    posterior = locate(talker(30), RATE, model).posterior
    np.testing.assert_allclose(posterior.sum(axis=1), 1, atol=1e-5)
    assert abs(posterior - locate(talker(30), RATE).posterior).max() > 0.1


def test_aid_takes_the_size_of_its_memory_from_the_model(monkeypatch):
    monkeypatch.setattr("rtloc.training.aid.network.MEMORY", 7)
    torch.manual_seed(0)
    model = AidNetwork().installed_in(Model.load())
    audio = talker(30)
    assert HearingAid(RATE, model).process(audio).std() == pytest.approx(audio.std(), rel=0.4)


def test_exported_separator_runs_and_holds_no_path_of_this_machine(pytestconfig):
    torch.manual_seed(0)
    graph = Separator().export()
    assert b".py" not in graph
    assert os.fsencode(pytestconfig.rootpath) not in graph
    audio = talker(30)[: 2 * RATE] + talker(-30, 1)[: 2 * RATE]
    sources = separate(audio, RATE, model=refinement.SPEC.install(Model.load(), graph)).sources
    np.testing.assert_allclose(sources.sum(axis=0), audio, atol=1e-3)


@pytest.mark.parametrize("name", ["bands.network", "tracker.train", "aid.train", "classifier.train", "separator.train"])
def test_every_tensor_of_a_step_is_on_the_device_that_pytorch_offers(name, monkeypatch, tmp_path):
    """The device "meta" stands in for a GPU. It computes no values, but it too refuses tensors from the CPU."""

    def one_step(module, loss_at, *_, **__):
        loss_at(0).backward()
        assert {parameter.grad.device.type for parameter in module.parameters()} == {"meta"}
        raise Stopped

    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("meta"))
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: torch.zeros(tensor.shape))
    monkeypatch.setattr(f"rtloc.training.{name}.fit", one_step)
    model, heads, state = Model.load(), [Head.sphere()], tmp_path / "state.pt"
    train = {
        "bands.network": lambda: calibrate(model, heads[0], 0, 1e-4, quiet),
        "tracker.train": lambda: fit_tracker(
            model, [HeadCondition(heads, model, 1)], Sounds(), Sizes(), 1, 2, 0, state, quiet
        ),
        "aid.train": lambda: fit_aid(model, [HeadCondition(heads, model, 1)], Sounds(), 1, 0, tmp_path, quiet),
        "classifier.train": lambda: fit_classifier(
            model, heads, ClassifiedSounds(Sounds(), None, None), 1, 0, tmp_path, quiet
        ),
        "separator.train": lambda: fit_separator(model, heads, Sounds(), 1, 0, state, quiet),
    }
    with pytest.raises(Stopped):
        train[name]()


def wait_for_all_workers(folder, number):
    """Returns only once as many scenes have begun as there are cores."""
    (folder / str(os.getpid())).touch()
    rig.wait_until(lambda: len(list(folder.iterdir())) >= joblib.cpu_count(), 120)
    return number**2


def test_scenes_are_made_on_all_cores_at_once(tmp_path):
    with closing(SceneWorkers(partial(wait_for_all_workers, tmp_path))) as scenes:
        assert [scenes[number] for number in (0, 1, 7, 3)] == [0, 1, 49, 9]
    assert not (tmp_path / str(os.getpid())).exists()


def test_scenes_are_made_again_after_a_worker_has_died():
    with closing(SceneWorkers(os._exit, 1)) as scenes, pytest.raises(BrokenProcessPool):
        scenes[0]
    with closing(SceneWorkers(abs, 4)) as scenes:
        assert scenes[3] == 3


def test_an_evaluation_can_follow_training_in_one_process():
    code = (
        "import joblib; from rtloc.training.workers import SceneWorkers; print(SceneWorkers(abs, 1)[0]); "
        "print(joblib.Parallel(2)([joblib.delayed(abs)(-1)]))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "0\n[1]\n"


def test_export_that_differs_from_pytorch_is_caught(monkeypatch):
    torch.manual_seed(0)
    for export_it in (lambda: with_tracker(Model.load(), TrackerNetwork(Sizes())), AidNetwork().export):
        export_it()
        with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="differs from PyTorch"):
            patch.setattr(torch.Tensor, "sigmoid", lambda x: 0.9 * torch.sigmoid(x))
            export_it()


def test_batch_depends_on_the_seed_and_the_step_alone():
    def batch(seed, steps):
        conditions = [HeadCondition([Head.bare(0.1)], Model.load(), 1.0)]
        with closing(Batches(conditions, Sounds(), (seed, 0), 2, 4, torch.device("cpu"))) as batches:
            return [part.numpy() for part in [batches.batch(step) for step in steps][-1]]

    np.testing.assert_equal(batch(0, [0, 1]), batch(0, [1]))
    assert not np.array_equal(batch(0, [1])[0], batch(1, [1])[0])


def test_main_talker_label_follows_a_turn_and_does_not_flicker_in_overlap():
    hops = np.arange(600)
    speaking = np.array([(hops < 200) | (hops >= 400), hops >= 200]) & [hops % 40 < 30, (hops + 20) % 40 >= 10]
    dry = np.repeat(speaking * [[0.9], [1.0]], 160, axis=1)
    main = main_talker(DynamicScene(None, RATE, None, None, None, speaking, dry))
    np.testing.assert_array_equal(np.flatnonzero(np.diff(main)) + 1, [200, 420])


def test_sdr_of_the_search_rises_with_an_oracle_mask(own_data):
    from rtloc.dsp.stft import magnitudes_of
    from rtloc.frontend.frontend import evidence_of
    from rtloc.localization.weighted.combiners import ratio_masks

    scene, model = standard(own_data, "test").scene(3), Model.load()
    score = tuning.distortion_ratio(scene, evidence_of(model, scene.audio))
    masks = ratio_masks(magnitudes_of(scene.target), magnitudes_of(scene.masker))
    untouched = 10 * np.log10(np.square(scene.target).sum() / np.square(scene.masker).sum())
    assert score(model, "unweighted", np.ones_like(masks)) == pytest.approx(untouched, abs=0.7)
    assert score(model, "unweighted", masks) > untouched + 6


def test_calibration_fixes_bare_microphones(tmp_path):
    rng = np.random.default_rng(0)
    audio = place(np.tile(sentence(), 2), SimulatedRoom(Head.bare(0.1), 0.3, 8), 60, 0, rng).T
    result = run("calibrate", "--spacing", 0.1, "--output", tmp_path / "robot", "--effort", 0.1)
    assert "leaked" not in result.stderr
    before, after = (int(re.search(rf"{name} +\d+% +(\d+)%", result.stdout)[1]) for name in ("before", "after"))
    assert before < 30 < 70 < after
    corrected = locate(audio, RATE, tmp_path / "robot")
    assert corrected.overall_azimuth == pytest.approx(60, abs=6)
    assert set(corrected.condition) == {"ok"}
    on_a_head = place(np.tile(sentence(), 2), SimulatedRoom(Head.sphere(), 0.4, 4), 60, 0, rng).T
    assert set(locate(on_a_head, RATE, tmp_path / "robot").condition[300:]) == {"mismatch"}
    robot, default = Model.load(tmp_path / "robot"), Model.load()
    assert {path.name for path in (tmp_path / "robot").iterdir()} == {"manifest.json", "bands.onnx"}
    np.testing.assert_equal(dict(robot.tensors), dict(default.tensors))
    assert [name for name in default.graphs if robot.graphs[name] != default.graphs[name]] == ["bands"]


@posix_only
@pytest.mark.parametrize(("name", "to_group"), [("SIGINT", True), ("SIGTERM", False), ("SIGKILL", False)])
def test_signal_ends_the_workers_that_make_scenes(tmp_path, name, to_group):
    command = [*COMMAND, "calibrate", "--spacing", "0.1", "--output", tmp_path / "model"]
    options = {"stderr": subprocess.PIPE, "start_new_session": True, "preexec_fn": default_signals}
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}, **options) as process:
        children = psutil.Process(process.pid).children
        rig.wait_until(lambda: sum(child.nice() > os.nice(0) for child in children()) == joblib.cpu_count())
        workers = children()
        (os.killpg if to_group else os.kill)(process.pid, getattr(signal, name))
        process.wait(60)
        rig.wait_until(lambda: not any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers), 30)
        if name != "SIGKILL":
            assert (process.stderr.read(), list(tmp_path.glob("rtloc-*"))) == (b"", [])
    assert not (tmp_path / "model").exists()


def test_calibration_refuses_a_head_without_the_frontal_half(tmp_path):
    head = write_sofa(tmp_path / "part.sofa", range(-90, 61, 5))
    assert_refused(run("calibrate", head, "--output", tmp_path / "model"), "75, 80, 85, 90")
    assert not (tmp_path / "model").exists()
