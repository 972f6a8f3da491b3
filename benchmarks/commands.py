"""Every command, the Python API, and every model's training and inference, on two sizes of input.

    python benchmarks/commands.py [--seed 7]

Another seed gives inputs that nothing was tuned to.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from common import MBBENCH, measure
from tabulate import tabulate

from mbbench.experiments.suite import load_suite

SIZES = {"20,000 events": (20_000, 1_000, 48), "1,000,000 events": (1_000_000, 8_000, 640)}
"""Events, items, and the history length that encoders are timed at."""
QUICK = "--data shop.csv --profile quick"
CONVERSION = f"{QUICK} --seeds 1 --set epochs=1 --set negative_share=0.02 --set length=64"
RANKING = f"{QUICK} --set steps=100"
COMMANDS = {
    "--help": "--help",
    "data stats, first": "data stats shop.csv",
    "data stats, cached": "data stats shop.csv",
    "models": "models",
    "check tga": "check tga",
    "run --dry-run": f"run {CONVERSION} --models din,counts --dry-run",
    "run, din and counts": f"run {CONVERSION} --models din,counts",
    "export": "export split --data shop.csv --set length=64",
    "predict": "predict split/test.parquet --output scores.parquet",
    "import": "import scores.parquet --suite table1",
    "ablate, 2 rows": f"ablate mba {RANKING} --seeds 1 --models mba,mba:sum",
    "sweep depth, 2 rows": f"sweep depth {RANKING} --seeds 1 --models lightgcn --layers 1,2",
    "tune, 3 trials": f"tune --suite topn {RANKING} --models mf-bpr --trials 3",
    "run, 100 short runs": f"run --suite topn {RANKING} --models mf-bpr --seeds 100 --jobs 2",
    "the same again": f"run --suite topn {RANKING} --models mf-bpr --seeds 100",
    "recommend": "recommend --output top.csv",
    "report": "report",
    "report --format latex": "report --format latex",
    "report --format html": "report --format html",
}
API = """
import json, time
clock = [time.perf_counter()]
def lap(*_): clock.append(time.perf_counter())
import mbbench, pandas as pd
lap(mbbench.load, frame := pd.read_csv("shop.csv"))
lap(data := mbbench.load(frame))
lap(mbbench.run("topn", data, "popular,visited", results="api"))
lap(mbbench.results("api"))
lap(mbbench.recommend(data=data, results="api"))
lap(mbbench.predict("split/test.parquet"))
names = "import mbbench", "load", "run", "results", "recommend", "predict"
print(json.dumps({name: b - a for name, a, b in zip(names, clock, clock[1:])}))
"""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=7)
    seed = parser.parse_args().seed
    times, rates = defaultdict(list), defaultdict(list)
    for events, items, length in SIZES.values():
        with TemporaryDirectory() as folder:
            places = {"folder": Path(folder), "cache": Path(folder, "cache")}
            simulate = f"data simulate shop.csv --events {events} --items {items} --seed {seed}"
            for name, command in ({"data simulate": simulate} | COMMANDS).items():
                times[name].append(measure(*MBBENCH, *command.split(), **places).seconds)
            for name, seconds in measure(sys.executable, "-c", API, **places).json.items():
                times[f"Python: {name}"].append(seconds)
            inputs = {
                "table1": f"--lengths {length} --set positions=wanted",
                "topn": "--data shop.csv",
            }
            for suite, options in inputs.items():
                models = ",".join(row.model for row in load_suite(suite).models)
                command = (
                    f"speed --profile quick --seconds 0.6 --format json --models {models} {options}"
                )
                for row in measure(*MBBENCH, *command.split(), **places).json["rows"]:
                    rates[row["label"]] += [
                        row.get(f"{kind}_samples_per_s") for kind in ("train", "infer")
                    ]
    print(
        tabulate([[k, *v] for k, v in times.items()], ["seconds", *SIZES], "github", floatfmt=".2f")
    )
    headers = [
        "samples/s",
        *(f"{kind}, {size}" for size in ("small", "large") for kind in ("train", "infer")),
    ]
    print(
        "",
        tabulate([[k, *v] for k, v in rates.items()], headers, "github", floatfmt=",.0f"),
        sep="\n",
    )


if __name__ == "__main__":
    main()
