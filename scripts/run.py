"""Set rtloc up in .venv, then run one of its commands or its tests. It needs nothing but Python.

python scripts/run.py demo
python scripts/run.py test
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSION = (ROOT / ".python-version").read_text().strip()
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def base_python() -> list[str]:
    """The command for the Python that .python-version names. It need not be the one that runs this script."""
    if f"{sys.version_info.major}.{sys.version_info.minor}" == VERSION:
        return [sys.executable]
    for command in ([f"python{VERSION}"], ["py", f"-{VERSION}"]):  # the second is Windows' launcher
        if shutil.which(command[0]):
            return command
    sys.exit(f"rtloc needs Python {VERSION}, the newest that ONNX Runtime is built for. Install it beside this one")


def make_venv() -> None:
    """Make .venv, unless it is there with pip and the right Python."""
    if not PYTHON.with_name("pip.exe" if os.name == "nt" else "pip").exists():
        subprocess.run([*base_python(), "-m", "venv", VENV], cwd=ROOT, check=True)
    if not subprocess.check_output([PYTHON, "--version"], text=True).startswith(f"Python {VERSION}."):
        sys.exit(f"rtloc needs Python {VERSION}, and {VENV} has another version. Remove that folder, and try again")


def install(extras: str) -> None:
    """Install the checkout, unless that has been done for today's pyproject.toml."""
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]
    done = VENV / f"installed{extras}-{digest}"
    if not done.exists():
        make_venv()
        print(f"Installing rtloc into {VENV}", file=sys.stderr)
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
        sys.exit(f"rtloc: setting up failed, for the reason above. It needs Python {VERSION} with venv and pip")
    except KeyboardInterrupt:
        sys.exit(130)
