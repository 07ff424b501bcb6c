"""Set rtloc up in .venv, then run one of its commands or its tests. It needs nothing but Python.

python scripts/run.py demo
python scripts/run.py test
"""

from __future__ import annotations  # so that an old Python gets as far as the line that refuses it

import hashlib
import os
import platform
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extras: str) -> None:
    """Install the checkout, unless that has been done for today's pyproject.toml."""
    done = VENV / f"installed{extras}-{hashlib.sha256((ROOT / 'pyproject.toml').read_bytes()).hexdigest()[:12]}"
    if not done.exists():
        print(f"Installing rtloc into {VENV}", file=sys.stderr)
        if not PYTHON.with_name("pip.exe" if os.name == "nt" else "pip").exists():
            subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
        pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--editable", f".{extras}"], cwd=ROOT, stdout=sys.stderr, check=True)
        done.touch()


def unsupported(version: tuple[int, ...], system: str, machine: str) -> str | None:
    """Why rtloc cannot be installed for this Python, or None. ONNX Runtime's and numba's wheels set the limits."""
    newest, where = ((3, 13), " on an Intel Mac") if (system, machine) == ("darwin", "x86_64") else ((3, 14), "")
    if (3, 11) <= version[:2] <= newest:
        return None
    return (
        f"rtloc needs Python 3.11 to 3.{newest[1]}{where}, and this is {version[0]}.{version[1]}. Install one of those"
    )


def main(arguments: list[str]) -> int:
    """Returns the command's exit status."""
    if reason := unsupported(sys.version_info[:2], sys.platform, platform.machine()):
        sys.exit(reason)
    if arguments[:1] == ["test"]:
        install("[test]")
        return subprocess.run([PYTHON, "-m", "pytest", *arguments[1:]], cwd=ROOT).returncode
    install("")
    return subprocess.run([PYTHON, "-m", "rtloc", *arguments]).returncode


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except subprocess.CalledProcessError:
        sys.exit("rtloc: setting up failed, for the reason above. It needs Python with venv and pip")
    except KeyboardInterrupt:
        sys.exit(130)
