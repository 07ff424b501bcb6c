"""Print pip constraints that hold each dependency in pyproject.toml at the lowest version that it states."""

import re
import tomllib
from pathlib import Path


def main() -> None:
    """One constraint a line."""
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = project["dependencies"] + [
        each for extra in project["optional-dependencies"].values() for each in extra
    ]
    bounds = {found.groups() for each in requirements if (found := re.match(r"([\w-]+)(?:\[\w+])?>=([\d.]+)", each))}
    for name, version in sorted(bounds):
        print(f"{name}=={version}")


if __name__ == "__main__":
    main()
