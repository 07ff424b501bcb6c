import json
import re

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason='needs PyTorch: pip install ".[train]"')

from rtloc import Model, RtlocError, locate  # noqa: E402
from rtloc.localization.methods import methods_of  # noqa: E402
from rtloc.progress import quiet  # noqa: E402
from rtloc.scenes.heads import Head  # noqa: E402
from rtloc.scenes.life import Life  # noqa: E402
from rtloc.scenes.protocol import place, standard  # noqa: E402
from rtloc.scenes.rooms import SimulatedRoom  # noqa: E402
from rtloc.training import fitting, pipeline  # noqa: E402
from rtloc.training.aid.network import AidNetwork  # noqa: E402
from rtloc.training.separator.network import Separator  # noqa: E402
from rtloc.training.sounds import Sounds  # noqa: E402
from rtloc.training.tracker.dataset import HeadCondition, Lessons, main_talker  # noqa: E402
from rtloc.training.tracker.export import export_tracker  # noqa: E402
from rtloc.training.tracker.network import LeakyMean, Tracker  # noqa: E402
from rtloc.training.weighted import tuning  # noqa: E402
from scripts.support.helpers import RATE, assert_refused, run, sentence, talker, write_sofa  # noqa: E402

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


def test_leaky_mean_has_the_right_gradient():
    gates, values = torch.rand(2, 6, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(LeakyMean.apply, (gates, values, torch.ones(3, dtype=torch.float64)))


def test_export_that_differs_from_pytorch_is_caught(monkeypatch):
    torch.manual_seed(0)
    for export_it in (lambda: export_tracker(Tracker()), AidNetwork().export, Separator().export):
        assert len(export_it())
        with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="differs from PyTorch"):
            patch.setattr(torch.Tensor, "sigmoid", lambda x: 0.9 * torch.sigmoid(x))
            export_it()


def test_batch_depends_on_the_seed_and_the_step_alone():
    def batch(seed, steps):
        lessons = Lessons([HeadCondition([Head.bare(0.1)], Model.load(), 1.0)], Sounds(), seed, steps=2)
        batches = [lessons.batch(step)[0] for step in steps]
        lessons.close()
        return batches[-1]

    np.testing.assert_equal(batch(0, [0, 1]), batch(0, [1]))
    assert not np.array_equal(batch(0, [1])["inputs"], batch(1, [1])["inputs"])


def test_main_talker_label_follows_a_turn_and_does_not_flicker_in_overlap():
    hops = np.arange(600)
    speaking = np.array([(hops < 200) | (hops >= 400), hops >= 200]) & [hops % 40 < 30, (hops + 20) % 40 >= 10]
    dry = np.repeat(speaking * [[0.9], [1.0]], 160, axis=1)
    main = main_talker(Life(None, RATE, None, None, None, speaking, dry))
    np.testing.assert_array_equal(np.flatnonzero(np.diff(main)) + 1, [200, 420])


def test_sdr_of_the_search_rises_with_an_oracle_mask(own_data):
    from rtloc.dsp.stft import magnitudes_of
    from rtloc.frontend.frontend import gather
    from rtloc.localization.weighted.combiners import shares_of

    scene, model = standard(own_data, "test").scene(3), Model.load()
    score = tuning.distortion_ratio(scene, gather(model, scene.audio))
    shares = shares_of(magnitudes_of(scene.target), magnitudes_of(scene.masker))
    untouched = 10 * np.log10(np.square(scene.target).sum() / np.square(scene.masker).sum())
    assert score(model, "unweighted", np.ones_like(shares)) == pytest.approx(untouched, abs=0.7)
    assert score(model, "unweighted", shares) > untouched + 6


def test_calibration_mends_bare_microphones(tmp_path):
    rng = np.random.default_rng(0)
    audio = place(np.tile(sentence(), 2), SimulatedRoom(Head.bare(0.1), 0.3, 8), 60, 0, rng).T
    result = run("calibrate", "--spacing", 0.1, "--output", tmp_path / "robot", "--effort", 0.1)
    before, after = (int(re.search(rf"{name} +\d+% +(\d+)%", result.stdout)[1]) for name in ("before", "after"))
    assert before < 30 < 70 < after
    mended = locate(audio, RATE, tmp_path / "robot")
    assert mended.overall_azimuth == pytest.approx(60, abs=6)
    assert set(mended.condition) == {"ok"}
    on_a_head = place(np.tile(sentence(), 2), SimulatedRoom(Head.sphere(), 0.4, 4), 60, 0, rng).T
    assert set(locate(on_a_head, RATE, tmp_path / "robot").condition[300:]) == {"mismatch"}
    robot, default = Model.load(tmp_path / "robot"), Model.load()
    assert np.array_equal(robot.arrays["tracker"], default.arrays["tracker"])
    assert [name for name in default.graphs if robot.graphs[name] != default.graphs[name]] == ["bands"]


def test_calibration_refuses_a_head_without_the_frontal_half(tmp_path):
    head = write_sofa(tmp_path / "part.sofa", range(-90, 61, 5))
    assert_refused(run("calibrate", head, "--output", tmp_path / "model"), "75, 80, 85, 90")
    assert not (tmp_path / "model").exists()
