"""mbbench against stock PyTorch on a CPU, taken in turns, at the paper profile.

python benchmarks/ratios.py [--data beibei] [--rounds 3]
"""

import argparse
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from common import MBBENCH, measure
from tabulate import tabulate

from mbbench.training.device import choose_device

STOCK = Path(__file__).with_name("stock.py")
RANKERS = {"scatter": "mba,crgcn", "sparse-mm": "lightgcn", "mf": "mf-bpr", "topk": "mf-bpr"}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", help="For the rankers; they are left out without it.")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    precisions = dict.fromkeys(["fp32", choose_device("cpu", "auto").precision])
    cases = [
        (
            "transformer",
            length,
            "tga,transformer",
            precision,
            f"--lengths={length}",
            "--set=positions=wanted",
        )
        for length in ("256", "1024")
        for precision in precisions
    ]
    if data := arguments.data:
        cases += [
            (work, data, models, "fp32", f"--data={data}") for work, models in RANKERS.items()
        ]

    taken = defaultdict(list)
    with TemporaryDirectory() as results:
        for work, argument, models, precision, *options in cases * arguments.rounds:
            stock = measure(sys.executable, STOCK, work, argument).json
            speed = f"speed --device cpu --format json --seconds 4 --models {models}"
            options += ["--precision", precision]
            for row in measure(*MBBENCH, *speed.split(), *options, "--results", results).json[
                "rows"
            ]:
                ours = row["infer_samples_per_s" if work == "topk" else "train_samples_per_s"]
                taken[row["label"], precision, work, Path(argument).name].append(
                    (ours, stock, ours / stock)
                )
    lines = []
    for key, rounds in taken.items():
        ours, stock, ratios = zip(*rounds, strict=True)
        medians = [statistics.median(column) for column in (ours, stock, ratios)]
        lines.append([*key, *medians, f"{min(ratios):.1f} to {max(ratios):.1f}"])
    headers = (
        "model",
        "precision",
        "stock fp32 work",
        "input",
        "ours/s",
        "stock/s",
        "ratio",
        "range",
    )
    print(tabulate(lines, headers, "github", floatfmt=",.1f"))


if __name__ == "__main__":
    main()
