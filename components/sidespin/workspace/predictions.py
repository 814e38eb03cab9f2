"""The `predict` command: scores the paths that a user names, and writes their tables."""

import logging
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from sidespin.inference.predictor import Predictor
from sidespin.inference.requests import Request, path_requests
from sidespin.interface.exports import check_destination, check_one_file
from sidespin.interface.panels import write_csv
from sidespin.interface.samples import Predicted
from sidespin.interface.sport import Sport
from sidespin.registry.alias import fetch_bundle
from sidespin.registry.ledger import read_ledger
from sidespin.settings import Settings
from sidespin.storage import open_store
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
    out: Path | None,
) -> list[ScoredPath]:
    """Nothing is scored unless the answers could then be written to `out`."""
    if out:
        check_destination(out, sport.report.FORMATS)
    requests = [path_requests(sport, path, defaults) for path in paths]
    if out:
        _check_out(sport, chain(*requests), out)
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        try:
            predictor = fetch_predictor(settings, sport, version, Path(scratch))
        except InputError as error:
            problems = [request.problem for request in chain(*requests) if request.problem]
            raise InputError("\n".join([*problems[:1], str(error)])) from None
        predicted = iter(predictor.predict([*chain(*requests)], force))
    return [
        ScoredPath(path, [*islice(predicted, len(asked))], path.is_dir() and any(one.files for one in asked))
        for path, asked in zip(paths, requests, strict=True)
    ]


def fetch_predictor(settings: Settings, sport: Sport, version: int | None, scratch: Path) -> Predictor:
    """By default of the champion, and with the champion of the sport that it is named by, if there is one."""
    bundle, namer = fetch_bundle(settings, sport.name, version, scratch / sport.name), None
    if sport.named_by and read_ledger(open_store(settings.store), sport.named_by).champion:
        namer = fetch_bundle(settings, sport.named_by, None, scratch / sport.named_by)
    return Predictor(bundle, settings.compute.device, settings.compute.fast, namer)


def write_tables(sport: Sport, competitions: Sequence[ScoredPath], folder: Path) -> None:
    for each in competitions:
        write_predictions(sport, each.predicted, folder / f"{sport.name}-{each.path.resolve().name}.csv")


def write_predictions(sport: Sport, predicted: Sequence[Predicted], path: Path) -> None:
    """A table lists the items that have an error too. The other formats leave them out."""
    answered = [one for one in predicted if one.answer]
    if not (answered or _is_table(path)):
        log.warning("Nothing was answered, so %s is not written.", path)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if _is_table(path):
        write_csv(sport.report.table(predicted), path)
    else:
        sport.report.export(answered, path)
    log.info("Wrote %s", path)


def _check_out(sport: Sport, requests: Iterable[Request], path: Path) -> None:
    if _is_table(path):
        check_one_file(path)
    else:
        sport.report.check_export([one.unanswered() for one in requests if not one.problem], path)


def _is_table(path: Path) -> bool:
    return path.suffix.lower() == ".csv"
