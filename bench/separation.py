"""pyroomacoustics' separators beside `refined`, on the mixtures of `rtloc evaluate --measure separation`.

python -m bench.separation DATA OUTPUT
"""

from pathlib import Path

import typer

from bench.peers import fast_mnmf2, ilrma
from rtloc.cli.scores import separation_tables
from rtloc.cli.terminal import progress
from rtloc.evaluation import Mixtures, Workers, evaluate_separation, standard


def main(data: Path, output: Path, scenes: int = 200, talkers: int = 2) -> None:
    """ILRMA takes part only with two talkers."""
    peers = {"FastMNMF2": fast_mnmf2} | ({"ILRMA": ilrma} if talkers == 2 else {})
    mixtures = Mixtures(standard(data, "test"), talkers)
    with progress() as report:
        print(
            separation_tables(
                *evaluate_separation(mixtures, output, scenes, None, ["refined"], peers, Workers(report=report))
            )
        )


if __name__ == "__main__":
    typer.run(main)
