"""Writes this release's workspace, for later releases to open: `python -m tests.released.write`."""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import torch

from sidespin.approval.decisions import approve
from sidespin.registry.sqlite import artifact_root, relocate
from sidespin.sports import SPORTS
from tests.competitions import skating_competition
from tests.shortcuts import registered_here
from tests.workspaces import tiny_workspace

SMALLEST_STROKES = {
    "features": {"frames": 16, "body_size": 16, "hand_size": 8, "encoder_frames": 2},
    "model": {
        "super_image": None,
        "multi_task": {"frames": 16, "size": 8, "channels": [2, 2, 2], "units": 4, "lstm": 4, "heads": [4]},
        "three_classifiers": {"width": 4},
        "pose_filters": 8,
    },
    "split": {"refit": False},
}


def main():
    torch.cpu._is_avx512_bf16_supported = lambda: False  # Every processor has fp32.
    with tempfile.TemporaryDirectory() as scratch:
        workspace = tiny_workspace(Path(scratch, "workspace"), strokes=SMALLEST_STROKES)
        settings, new = workspace.settings, workspace.folder / "new"
        cups = [skating_competition(Path(scratch), number) for number in range(1, 7)]
        workspace.add("skating", *cups[:-1])
        for sport, count in (("strokes", 1), ("rallies", 3)):
            for number in range(1, count + 1):
                SPORTS[sport].synthetic.render(match := Path(scratch, f"{sport}-{number}"), number)
                workspace.add(sport, match)
            SPORTS[sport].synthetic.render(new / sport, count + 1)
        for sport in SPORTS:
            registered_here(workspace, sport)
            approve(settings, sport, 1, by="maintainers", reason="a fixture", override=True)
        workspace.add("skating", cups[-1])  # It gives the champion a track record, and a candidate waits.
        registered_here(workspace)

        skating_competition(new, 7, routines=2).rename(new / "skating")
        for sheet in new.glob("*/labels.csv"):
            pd.read_csv(sheet)[["video"]].drop_duplicates().to_csv(sheet, index=False)
        expected = {
            sport: [item.as_json() for item in workspace.predict(sport, new / sport)] for sport in SPORTS
        }
        (workspace.folder / "expected.json").write_text(json.dumps(expected))
        Path(__file__).with_name(f"{version('sidespin')}.json").write_text(json.dumps(expected))
        with closing(sqlite3.connect(Path(settings.registry, "mlflow.db"))) as database:
            relocate(database, artifact_root(settings.registry), "file:///workspace/registry/artifacts")
            relocate(database, str(Path.cwd()), "/workspace")  # MLflow's unused default experiment.
            database.execute("VACUUM")
        archive = Path(__file__).with_name(version("sidespin"))
        shutil.make_archive(str(archive), "xztar", workspace.folder, owner="root", group="root")


if __name__ == "__main__":
    main()
