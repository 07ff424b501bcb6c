"""Check an installed rtloc where the test suite's own dependencies are absent, as at the lowest stated versions.

Run it in an empty folder, with the `eval` and `osc` extras: python smoke_test.py DATA
"""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np

import rtloc
from rtloc.demo import CLIP


def command(*arguments: object) -> str:
    """What a command prints. It must succeed."""
    words = [sys.executable, "-m", "rtloc", *map(str, arguments)]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def main(data: str) -> None:
    """Run the demo, save and load a model, and run a small evaluation and the other commands on files."""
    assert "Within 5 degrees on 9" in command("demo", "--plot", "demo.png", "--output", "listen")

    rtloc.Model.load().save(Path("saved"))
    assert rtloc.Model.load("saved").identity == rtloc.Model.load().identity
    np.testing.assert_array_equal(rtloc.locate(CLIP, model="saved").posterior, rtloc.locate(CLIP).posterior)

    command(
        "evaluate", "--data", data, "--set", "val", "--scenes", 21, "--ratio", 10, "--workers", 2, "--output", "scores"
    )
    with Path("scores/summary.csv").open(encoding="utf-8") as file:
        scores = {row["system"]: float(row["within_10"]) for row in csv.DictReader(file) if row["group"] == "all"}
    assert scores["tracker"] > 70, scores

    assert command("separate", CLIP, "--output", "sources").count("source-") == 2
    command("aid", CLIP, "--output", "aided.flac")
    assert len(rtloc.locate("aided.flac")) == len(rtloc.locate(CLIP))
    print("The smoke test passed")


if __name__ == "__main__":
    main(sys.argv[1])
