"""An earlier commit beside this checkout, to compare results and timings with."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def check_out(commit: str, folder: Path) -> Path:
    """Put a commit's files in a new `folder`, and return that."""
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, folder], check=True)
    subprocess.run(["git", "-C", folder, "checkout", "--quiet", commit], check=True)
    return folder


def run_with(checkout: Path, script: str, *arguments: object) -> str:
    """Run a script with the rtloc of a checkout, and return what it prints."""
    command = [sys.executable, script, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
