"""Times whole commands, beside those of release 0.1.0.

python -m benchmarks.commands [ROW...] [--fisv FOLDER] [--tennis FOLDER]

By default it runs every row for which it has the input. Each folder holds one folder for each competition.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.commands import growth, work
from benchmarks.commands.release import Release


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help="small fisv tennis demo predict stroke airflow add growth"
    )
    parser.add_argument("--fisv", type=Path, help="Fis-V's competitions")
    parser.add_argument("--tennis", type=Path, help="competitions of stroke clips")
    parser.add_argument("--release", type=Path, help="0.1.0's source; by default it is taken from git")
    parser.add_argument("--alone", action="store_true", help="time only this checkout")
    parser.add_argument("--keep", type=Path, help="work in this folder, and use the demos that are there")
    given = parser.parse_args()
    rows: dict[str, tuple[str, Callable[[Release], float]]] = {
        "small": ("`run` on 500 tiny routines, one epoch", work.small_run),
        "fisv": ("`run skating` on Fis-V", partial(work.first_run, "skating", given.fisv)),
        "tennis": ("`run strokes` on tennis", partial(work.first_run, "strokes", given.tennis)),
        "demo": ("`demo`", work.demo),
        "predict": ("`predict skating` on one short video", partial(work.predict, "skating")),
        "stroke": ("`predict strokes` on one clip", partial(work.predict, "strokes")),
        "airflow": ("One more competition of two sports, under `up`", work.one_more_competition),
        "add": ("`add` of 20,000 dated rows", work.add_many_rows),
    }
    possible = [name for name in (*rows, "growth") if getattr(given, name, True)]
    if impossible := set(given.rows) - set(possible):
        parser.error(f"{impossible.pop()} is no row, or lacks its folder.")
    names = given.rows or possible
    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.keep or Path(scratch)).resolve()
        ours = Release.checkout(folder / "now")
        first = None if given.alone else Release.first(folder / "0.1.0", given.release)
        print("| Work | 0.1.0, s | Now, s | Times faster |\n|---|---|---|---|")
        for title, seconds in (rows[name] for name in names if name in rows):
            before, now = seconds(first) if first else float("nan"), seconds(ours)
            print(f"| {title} | {before:.1f} | {now:.1f} | {before / now:.1f} |", flush=True)
        if "growth" in names:
            growth.show(ours)


if __name__ == "__main__":
    main()
