"""Repeating a kept session of the aid."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import rtloc
from rtloc.aid.session import SessionWriter, describe_setup, read_session
from rtloc.dsp.channel_correction import ChannelCorrector, Mend
from rtloc.evaluation.quality import sdr
from scripts.support.helpers import RATE, assert_refused, clip, run
from tests.aid.test_own_mask import GRAPH, write_graph

FORMAT_1 = Path(__file__).parents[1] / "format_1" / "session"  # written by commit 9d8811a


def keep(folder, model=None, mend=None, late=0, **options):
    """Two seconds, with a change of the controls after the first."""
    aid, mend = rtloc.HearingAid(RATE, model, strength=0.3, **options), mend or Mend()
    session = SessionWriter(folder, RATE, describe_setup(aid, mend))
    corrector = ChannelCorrector(mend, RATE)
    for start in range(0, 2 * RATE, 80):
        aid.strength = 0.3 if start < RATE else 1
        at_ears = clip()[start : start + 80] * np.float32([1, -1 if mend.invert else 1])
        session.add_audio(np.hstack([at_ears, aid.process(corrector.process(at_ears))]), start)
        session.add_controls(aid.estimates.time, aid.exchange.applied[aid.exchange.latest])
    session.add_estimates(aid.estimates, late)
    session.close()
    return folder


def repeat(folder, *options):
    """The command's messages, and how far its result is from what was played."""
    again = folder.with_name("again.wav")
    result = run("aid", folder, "--output", again, "--overwrite", *options)
    assert result.returncode == 0, result.stderr
    return result.stderr, np.abs(soundfile.read(again)[0] - soundfile.read(folder / "output.wav")[0]).max()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.rstrip("\n"),
        lambda text: text + "\n\n",
        lambda text: "\ufeff" + text.replace("\n", "\r\n").rstrip(),
    ],
)
def test_controls_as_an_editor_saves_them_keep_their_last_line(tmp_path, save):
    controls = keep(tmp_path / "kept") / "controls.jsonl"
    controls.write_bytes(save(controls.read_text()).encode())
    assert repeat(tmp_path / "kept") == ("", pytest.approx(0, abs=1e-5))


def test_line_that_was_cut_short_is_reported_and_one_in_the_middle_refused(tmp_path):
    controls = keep(tmp_path / "kept") / "controls.jsonl"
    whole = controls.read_text()
    controls.write_text(whole + '{"time": 2.5, "stre')
    assert "cut short" in repeat(tmp_path / "kept")[0]
    controls.write_text('{"time": 2.5, "stre\n' + whole)
    assert_refused(run("aid", tmp_path / "kept", "--output", tmp_path / "x.wav"), "line 1 of controls.jsonl")


def test_repeat_uses_the_sessions_own_model_and_wiring(tmp_path, monkeypatch):
    default = rtloc.Model.load()
    default.updated(tensors={"aid.write": -default.tensors["aid.write"]}).save(tmp_path / "own")
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        kept = keep(tmp_path / "kept", "own", Mend(invert=True))
    assert repeat(kept) == ("", pytest.approx(0, abs=1e-5))
    messages, difference = repeat(kept, "--model", "default")
    assert "other weights" in messages
    assert difference > 0.01
    (tmp_path / "own").rename(tmp_path / "moved")
    assert_refused(run("aid", kept, "--output", tmp_path / "x.wav"), "needs its own model", "--model")
    assert repeat(kept, "--model", tmp_path / "moved") == ("", pytest.approx(0, abs=1e-5))


def test_repeat_uses_the_sessions_own_fitting_and_mask(tmp_path):
    fitting = {"prescription": "camfit", "input_full_scale_spl": 100, "max_gain_db": 12}
    graph = write_graph(tmp_path / "mask.onnx")
    kept = keep(tmp_path / "kept", audiogram={500: 40, 3000: 70, 4000: 50}, ceiling_dbfs=0, mask=graph, **fitting)
    messages, difference = repeat(kept)
    assert ("differs" in messages, difference) == (False, pytest.approx(0, abs=1e-4))
    write_graph(graph, GRAPH.replace("{64}", "{32}"))
    assert "mask.onnx has changed" in repeat(kept)[0]


def test_repeat_says_that_it_lacks_your_own_function(tmp_path):
    assert "function of your own" in repeat(keep(tmp_path / "kept", function=lambda block, _: -block))[0]


def test_repeat_says_that_filters_were_late(tmp_path):
    assert "filters were late on 7 hops" in repeat(keep(tmp_path / "kept", late=7))[0]


@pytest.mark.parametrize("option", [["--strength", 1], ["--ceiling", -12], ["--invert"]])
def test_controls_given_beside_a_session_are_refused_even_at_their_defaults(tmp_path, option):
    assert_refused(run("aid", FORMAT_1, "--output", tmp_path / "x.wav", *option), "its own controls")


def test_format_1_opens_whole(tmp_path):
    session = read_session(FORMAT_1)
    assert (session.model, session.ceiling_dbfs, session.mend, session.late_hops) == ("default", -9, Mend(), 0)
    lines = [json.loads(line) for line in (FORMAT_1 / "controls.jsonl").read_text().splitlines()]
    assert [{"time": time} | controls for time, controls in session.changes] == lines
    kept = shutil.copytree(FORMAT_1, tmp_path / "kept")
    assert "recorded by rtloc 0.1.0" in repeat(kept)[0]
    assert sdr(*(soundfile.read(path)[0] for path in (kept / "output.wav", tmp_path / "again.wav"))) > 15
