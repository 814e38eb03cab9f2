"""How the commands' times grow with the archive. It is of small features, since no older file is read."""

from pathlib import Path

import yaml

from benchmarks.commands.release import Release
from benchmarks.commands.work import ONE_EPOCH, ROUTINES, tiny_archive, tiny_competition

_SIZES = (500, 5000)


def show(release: Release) -> None:
    small, large = (_times(release, size) for size in _SIZES)
    print(f"\n| Command | {_SIZES[0]:,} routines, s | {_SIZES[1]:,} routines, s |\n|---|---|---|")
    for title in small:
        print(f"| {title} | {small[title]:.2f} | {large[title]:.2f} |")


def _times(release: Release, routines: int) -> dict[str, float]:
    """The live model has answered a further fifth as many routines by the time that it is monitored."""
    here, inputs, count = ("-C", tiny_archive(release, routines)), release.new_folder(), routines // ROUTINES
    one, *more = (tiny_competition(inputs, count + number) for number in range(count // 5))
    run = (*here, "run", "skating", *ONE_EPOCH)
    times = {"`run` with everything new and one epoch (once)": release.seconds(*run)}
    release.seconds(*here, "approve", "skating", 1, "--override", "--reason", "a benchmark")
    times[f"`add` of {ROUTINES} routines (once)"] = release.seconds(*here, "add", "skating", one)
    release.seconds(*here, "add", "skating", *more)
    times["`run` with a fifth more (once)"] = release.seconds(*run)
    repeatable = {
        "`run` with nothing new": run,
        "`status`": (*here, "status"),
        "`monitor`": (*here, "monitor", "skating"),
        "`report`": (*here, "report", "skating"),
        f"`predict` on {ROUTINES} files": (*here, "predict", "skating", *sorted(one.glob("*.npy"))),
    }
    times |= {title: release.median_seconds(*command) for title, command in repeatable.items()}
    return times | {"`tune`, 4 trials of one epoch on 3 folds (once)": _tune(release, here[1])}


def _tune(release: Release, workspace: Path) -> float:
    path = workspace / "sidespin.yaml"
    settings = yaml.safe_load(path.read_text())
    settings["skating"]["model"]["training"]["epochs"] = 1
    path.write_text(yaml.safe_dump(settings))
    return release.seconds("-C", workspace, "tune", "skating", "--trials", 4, "--folds", 3)
