"""Times the commands that an idle schedule and a growing archive depend on.

python -m benchmarks.commands

The archives are of small precomputed features, since no older file is read, whatever its size.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from sidespin.sports import SPORTS
from sidespin.workspace import Workspace

ROUTINES = 25
REPEATS = 3


def seconds(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "sidespin", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def competition(parent: Path, number: int) -> Path:
    folder, random = parent / f"cup-{number}", np.random.default_rng(number)
    folder.mkdir(parents=True)
    lines, date = ["video,date,tes,pcs"], np.datetime64("2000-01-01") + 30 * number
    for index, level in enumerate(random.uniform(-1, 1, ROUTINES)):
        np.save(folder / f"{index}.npy", level + random.standard_normal((40, 32), np.float32))
        lines.append(f"{index}.npy,{date},{30 + 9 * level:.2f},{28 + 6 * level:.2f}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


def show(work: str, times: Iterable[float]) -> None:
    print(f"| {work} | {statistics.median(times):.2f} |", flush=True)


def main() -> None:
    print("| Command | Median, s |\n|---|---|")
    show("`--help`", (seconds("--help") for _ in range(REPEATS)))
    with tempfile.TemporaryDirectory() as scratch:
        for size in (500, 5000):
            folder, inputs = Path(scratch, f"workspace-{size}"), Path(scratch, f"inputs-{size}")
            Workspace.create(folder, sections={"skating": SPORTS["skating"].synthetic.SETTINGS})
            count = size // ROUTINES
            seconds("-C", folder, "add", "skating", *(competition(inputs, n) for n in range(count)))
            new = [competition(inputs, count + n) for n in range(REPEATS)]
            show(f"`add` to {size} routines", (seconds("-C", folder, "add", "skating", one) for one in new))

            run = ("-C", folder, "run", "skating", "--set", "model.training.epochs=1")
            show(f"`run` on {size} new routines, one epoch (once)", [seconds(*run)])
            show(f"`run` on {size}, nothing new", (seconds(*run) for _ in range(REPEATS)))
            show(f"`status` of {size}", (seconds("-C", folder, "status") for _ in range(REPEATS)))
            files = sorted(new[0].glob("*.npy"))
            for some in (files[:1], files):
                predict = ("-C", folder, "predict", "skating", "--version", 1, *some)
                show(f"`predict` on {len(some)} of {size} (once)", [seconds(*predict)])


if __name__ == "__main__":
    main()
