"""The Python examples of the README and docs/ run as they are written."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from rtloc.demo import CLIP
from scripts.support.helpers import RATE, at_array, clip, ring, sentence

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted(ROOT.glob("models/*/README.md"))]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


def degrees(pattern, text):
    return np.array(re.findall(pattern, text), float)


def finds_each_place(azimuths):
    """The clip's talker is at 50, -60 and 10 degrees, and its noise is elsewhere."""
    near = abs(azimuths[:, None] - [50, -60, 10]) <= 10
    return near.any(axis=1).mean() > 0.9 and near.sum(axis=0).min() > 100


def is_at_a_place(azimuths):
    return len(azimuths) > 0 and (abs(azimuths[:, None] - [50, -60, 10]).min(axis=1) <= 10).all()


# What each example must print. A new example fails until it has an entry.
CHECKS = {
    "README.md-0": lambda text: finds_each_place(degrees(r"s: (\S+) degrees", text)),
    "evaluation.md-0": lambda text: ast.literal_eval(text)["nmf"] > ast.literal_eval(text)["louder ear"],
    "files.md-0": lambda text: finds_each_place(degrees(r"-?\d+\.\d*", text)),
    "hearing-aid.md-0": lambda text: text.startswith("0.00475 ") and is_at_a_place(degrees(r"\[(.+)\]", text)),
    "hearing-aid.md-1": lambda text: 0.1 < float(text) < 0.7,
    "live.md-0": lambda text: is_at_a_place(degrees(r"(\S+) at \d{10}\.", text)) and "Health(seconds=" in text,
    "microphones.md-0": lambda text: list(map(float, text.split())) == pytest.approx([-150, 72], abs=4),
    "turns.md-0": lambda text: (
        list(degrees(r"talker (\d)", text)) == [1, 2, 3] and is_at_a_place(degrees(r"at (\S+) degrees", text))
    ),
    "separation.md-0": lambda text: (
        text.count(f"({len(clip())}, 2) from") == 2 and is_at_a_place(degrees(r"from (\S+)", text)[:1])
    ),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_prints_the_right_result(name, own_data, tmp_path):
    shutil.copy(CLIP, tmp_path / "talk.flac")
    soundfile.write(tmp_path / "array.wav", at_array(sentence(), -150, ring(4, 0.08)), RATE)
    shutil.copytree(own_data, tmp_path / "data")
    result = subprocess.run([sys.executable, "-c", EXAMPLES[name]], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert CHECKS[name](result.stdout), result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()
