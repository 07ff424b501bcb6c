"""Set rtloc up in .venv, then run one of its commands or its tests. It needs nothing but Python.

python scripts/run.py demo
python scripts/run.py test
"""

import hashlib
import os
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


def main(arguments: list[str]) -> int:
    """Returns the command's exit status."""
    if arguments[:1] == ["test"]:
        install("[test]")
        return subprocess.run([PYTHON, "-m", "pytest", *arguments[1:]], cwd=ROOT).returncode
    install("")
    return subprocess.run([PYTHON, "-m", "rtloc", *arguments]).returncode


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except subprocess.CalledProcessError:
        sys.exit("rtloc: setting up failed, for the reason above. It needs Python 3.11 or later, with venv and pip")
    except KeyboardInterrupt:
        sys.exit(130)
