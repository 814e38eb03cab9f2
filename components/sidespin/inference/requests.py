"""Turns what a user asks to have scored into requests. Sheets, the command line and MLflow share it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sidespin.interface.columns import Row
from sidespin.interface.sport import Sport
from sidespin.sheets.reader import read_values
from sidespin.storage.sources import Source
from sidespin_models.errors import InputError
from sidespin_models.interface import SparseModel

_MOST_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class Request:
    video: str
    """As the user named it."""
    files: Mapping[str, str]
    """Local paths by role."""
    cut: SparseModel
    details: SparseModel


def file_request(sport: Sport, values: Mapping[str, object]) -> Request:
    """For one file, named by `values["video"]`. The other values may be spelt as in a sheet."""
    video = str(values.get("video", ""))
    path = Path(video)
    if not path.is_file():
        raise InputError(
            f"There is no file {video}. Name a video, a features file or a competition's folder."
        )
    row = _read(sport, video, values)
    _check(sport, [row])
    return _request(sport, video, row, sport.files_by_role(str(path), map(str, path.parent.iterdir())))


def folder_requests(sport: Sport, folder: Path, defaults: Mapping[str, object]) -> list[Request]:
    """For each row of a competition's sheet, which need not have scores or labels."""
    listing, default = Source.at(str(folder)).folder(), _read(sport, str(folder), defaults)
    rows = [
        Row(f"{folder}: {row.where}", default.values | row.values, row.problem)
        for row in sport.labels.read(listing, labelled=False).rows
    ]
    _check(sport, [default] if default.problem else rows)
    requests, names = [], listing.files
    for row in rows:
        files = sport.files_by_role(row.values["video"], names)
        requests.append(
            _request(sport, files["video"], row, {role: str(folder / file) for role, file in files.items()})
        )
    return requests


def refuse(problems: Sequence[str]) -> None:
    """Raise one InputError for all the problems, if there are any."""
    if problems:
        more = len(problems) - _MOST_PROBLEMS_SHOWN
        raise InputError(
            "\n".join(problems[:_MOST_PROBLEMS_SHOWN]) + (f"\nAnd {more} more." if more > 0 else "")
        )


def _read(sport: Sport, where: str, values: Mapping[str, object]) -> Row:
    return read_values(where, values, [c for c in sport.labels.COLUMNS if c.role in ("cut", "detail")])


def _check(sport: Sport, rows: Sequence[Row]) -> None:
    # The settings bound only targets, of which a request has none.
    rules = sport.labels.rules(sport.settings().labels)
    problems = []
    for row in rows:
        values = row.values | sport.labels.derive(row.values)
        broken = (rule.reason.format_map(values) for rule in rules if not rule.allows(values))
        if problem := row.problem or next(broken, None):
            problems.append(f"{row.where}: {problem}")
    refuse(problems)


def _request(sport: Sport, video: str, row: Row, files: Mapping[str, str]) -> Request:
    cut, details = sport.values(row, "cut"), sport.values(row, "detail")
    return Request(video, files, sport.cut(**cut), sport.details(**details))
