"""The `predict` command."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sidespin.cli.arguments import AsJson, SportName, workspace_of
from sidespin.cli.output import print_json, print_table
from sidespin_models.errors import InputError

if TYPE_CHECKING:
    from sidespin.interface.sport import Predicted, Sport
    from sidespin.workspace import Workspace

log = logging.getLogger(__name__)


class Side(StrEnum):
    left = "left"
    right = "right"


def predict(
    context: typer.Context,
    sport: SportName,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Videos, features or competitions.")],
    version: Annotated[int | None, typer.Option(metavar="N", help="By default the champion.")] = None,
    side: Annotated[Side | None, typer.Option(help="Which player, when two are in view.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write .csv, a .png or .svg timeline, or MediaEval .xml."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score new video or features. For a competition's folder, also write its standings or stroke list."""
    from sidespin.inference import predictor as prediction
    from sidespin.registry.alias import fetch_bundle
    from sidespin.sports import sport_named

    workspace, rules = workspace_of(context), sport_named(sport)
    defaults = {"side": side.value} if side else {}
    requests = {
        path: prediction.folder_requests(rules, path, defaults)
        if path.is_dir()
        else [prediction.file_request(rules, defaults | {"video": str(path)})]
        for path in files
    }
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        bundle = fetch_bundle(workspace.settings, sport, version, Path(scratch))
        predictor = prediction.Predictor(bundle, workspace.settings.compute.device)
        predicted = predictor.predict([request for path in files for request in requests[path]])

    if as_json:
        print_json([prediction.as_json(one) for one in predicted])
    else:
        show_predictions(rules, predicted)
    if out:
        _export(rules, predicted, out)
    else:
        _export_competitions(workspace, rules, predicted, [(path, len(requests[path])) for path in files])


def show_predictions(sport: Sport, predicted: Sequence[Predicted]) -> None:
    table = sport.report.table(predicted)
    print_table(table.header, table.rows)
    videos_by_warning: dict[str, list[str]] = {}
    for one in predicted:
        for warning in one.answer["warnings"]:
            videos_by_warning.setdefault(warning, []).append(one.video)
    for warning, (first, *others) in videos_by_warning.items():
        log.warning("%s%s: %s", first, f" and {len(others)} more" if others else "", warning)


def _export_competitions(
    workspace: Workspace, sport: Sport, predicted: Sequence[Predicted], counts: Sequence[tuple[Path, int]]
) -> None:
    for path, count in counts:
        own, predicted = predicted[:count], predicted[count:]
        if path.is_dir():
            _export(sport, own, workspace.reports / f"{sport.name}-{path.resolve().name}.csv")


def _export(sport: Sport, predicted: Sequence[Predicted], path: Path) -> None:
    from sidespin.sheets.export import write_csv

    if path.name.lower() == "labels.csv":
        raise InputError(f"Writing {path} would pass predictions off as labels. Choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".csv":
        write_csv(sport.report.table(predicted), path)
    else:
        sport.report.export(predicted, path)
    log.info("Wrote %s", path)
