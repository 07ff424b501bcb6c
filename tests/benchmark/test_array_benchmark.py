"""`bench/arrays.py`, started as the docs say."""

import subprocess
import sys
from pathlib import Path

from scripts.support.helpers import read_csv


def test_simulated_arrays_are_scored_beside_both_peers(own_data, tmp_path):
    command = [sys.executable, "-m", "bench.arrays", own_data, tmp_path, "simulated", "--scenes", "1"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    for array in ("ring of 4", "ring of 6", "three uneven"):
        systems = {row["system"] for row in read_csv(tmp_path / array / "summary.csv")}
        assert systems == {"tracker", "nmf", "NormMUSIC", "SRP"}
        assert f"{array}, raised, tracker, all:" in result.stdout
