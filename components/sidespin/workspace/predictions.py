"""The `predict` command: scores the paths that a user names, and writes their tables."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from sidespin.inference.predictor import Predictor
from sidespin.inference.requests import path_requests
from sidespin.interface.panels import write_csv
from sidespin.interface.samples import Predicted
from sidespin.interface.sport import Sport
from sidespin.registry.alias import fetch_bundle
from sidespin.settings import Settings
from sidespin_models.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoredPath:
    path: Path
    predicted: list[Predicted]
    is_competition: bool
    """Whether it is a folder with a sheet of which any row could be used."""


def predict_paths(
    settings: Settings,
    sport: Sport,
    paths: Sequence[Path],
    version: int | None,
    defaults: Mapping[str, object],
    force: bool,
) -> list[ScoredPath]:
    requests = [path_requests(sport, path, defaults) for path in paths]
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        try:
            bundle = fetch_bundle(settings, sport.name, version, Path(scratch))
        except InputError as error:
            problems = [request.problem for request in chain(*requests) if request.problem]
            raise InputError("\n".join([*problems[:1], str(error)])) from None
        predictor = Predictor(bundle, settings.compute.device, settings.compute.fast)
        predicted = iter(predictor.predict([*chain(*requests)], force))
    return [
        ScoredPath(path, [*islice(predicted, len(asked))], path.is_dir() and any(one.files for one in asked))
        for path, asked in zip(paths, requests, strict=True)
    ]


def write_tables(sport: Sport, competitions: Sequence[ScoredPath], folder: Path) -> None:
    for each in competitions:
        write_predictions(sport, each.predicted, folder / f"{sport.name}-{each.path.resolve().name}.csv")


def write_predictions(sport: Sport, predicted: Sequence[Predicted], path: Path) -> None:
    if path.name.lower() == "labels.csv":
        raise InputError(f"Writing {path} would pass predictions off as labels. Choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".csv":
        write_csv(sport.report.table(predicted), path)
    else:
        sport.report.export(predicted, path)
    log.info("Wrote %s", path)
