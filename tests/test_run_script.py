"""scripts/run.py finds the Python that rtloc needs, whichever Python starts it."""

import subprocess
import sys
import tomllib

import pytest

from scripts import run


def test_package_requires_the_python_that_the_checkout_names(pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    assert project["requires-python"] == f"=={run.VERSION}.*"
    assert run.base_python() == [sys.executable]


@pytest.mark.parametrize("command", [["python3.99"], ["py", "-3.99"]])
def test_another_python_is_found_on_the_path(monkeypatch, tmp_path, command):
    monkeypatch.setattr(run, "VERSION", "3.99")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match=r"needs Python 3\.99"):
        run.base_python()
    (tmp_path / (command[0] + ".exe" * (sys.platform == "win32"))).touch(0o755)
    assert run.base_python() == command


def test_environment_of_another_python_is_refused_and_kept(monkeypatch, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)
    python = tmp_path / run.PYTHON.relative_to(run.VENV)
    for name, value in {"VERSION": "3.99", "VENV": tmp_path, "PYTHON": python}.items():
        monkeypatch.setattr(run, name, value)
    with pytest.raises(SystemExit, match="has another version"):
        run.make_venv()
    assert python.exists()
