"""Turns what a user asks to have scored into requests. Every way of predicting shares it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from sidespin.inference.schema import request_columns
from sidespin.interface.columns import Folder, Inspect, Row, Sheet
from sidespin.interface.samples import Predicted
from sidespin.interface.sport import Sport
from sidespin.sheets.reader import read_values
from sidespin.storage.sources import Source
from sidespin_models.errors import InputError
from sidespin_models.interface import SparseModel
from sidespin_models.media.info import MediaInfo
from sidespin_models.media.inspection import DecoderPool, inspect_files


@dataclass(frozen=True)
class Request:
    video: str
    """As the user named it."""
    files: Mapping[str, str]
    """Local paths by role."""
    cut: SparseModel
    details: SparseModel
    marks: SparseModel | None = None
    """The targets, where a sheet gives them. They are shown beside the answer, and never reach the model."""
    problem: str | None = None
    """Why it cannot be answered. It keeps its place among the others."""
    names: Mapping[str, str] = field(default_factory=dict)
    """By role, the user's names for files that are kept under other ones."""

    def unanswered(self) -> Predicted:
        path = Path(self.files["video"]) if self.files else None
        return Predicted(self.video, self.cut, self.details, None, marks=self.marks, path=path)


def path_requests(sport: Sport, path: Path, defaults: Mapping[str, object]) -> list[Request]:
    """For a file, or for each row of a competition's folder. Raises InputError only for wrong defaults."""
    for column in sport.labels.COLUMNS:
        if column.role == "target" and column.name in defaults:
            raise InputError(f"The {sport.name} model finds the {column.name} by itself. Leave that out.")
    if problem := _problem(sport, _read(sport, "The request", defaults)):
        raise InputError(problem)
    if not path.is_dir():
        return [file_request(sport, {**defaults, "video": str(path)})]
    try:
        return folder_requests(sport, path, defaults)
    except InputError as error:
        return [Request(str(path), {}, sport.cut(), sport.details(), problem=f"{path}: {error}")]


def file_request(sport: Sport, values: Mapping[str, object]) -> Request:
    """For one file, named by `values["video"]`. The other values may be spelt as in a sheet."""
    video = str(values.get("video", ""))
    path, row = Path(video), _read(sport, video, values)
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for a name that is too long.
        problem = f"There is no file {video}. Name a video, a features file or a competition's folder."
        [row] = sport.labels.place(Sheet([replace(row, problem=problem)]), _inspector(Path())).rows
        return replace(_request(sport, video, row, {}), problem=problem)
    sheet = Sheet([replace(row, values=row.values | {"video": video})])
    [row] = sport.labels.place(sheet, _inspector(Path())).rows
    return _request(sport, video, row, sport.files_by_role(str(path), map(str, path.parent.iterdir())))


def upload_request(
    sport: Sport,
    files: Mapping[str, Path],
    names: Mapping[str, str],
    values: Mapping[str, object],
    decoders: DecoderPool,
) -> Request:
    """For files given by role. Their `names` are only shown, and nothing is looked for beside them."""
    video, path = names["video"], files["video"]
    row = _read(sport, video, values)
    sheet = Sheet([replace(row, values=row.values | {"video": video})])

    def inspect(videos: Iterable[str]) -> dict[str, MediaInfo]:
        return {name: decoders.info(path, path.name) for name in videos}

    [row] = sport.labels.place(sheet, inspect).rows
    return replace(
        _request(sport, video, row, {role: str(file) for role, file in files.items()}), names=names
    )


def folder_requests(sport: Sport, folder: Path, defaults: Mapping[str, object]) -> list[Request]:
    """For each row of a competition's sheet, which need not have scores or labels."""
    listing, default = Source.at(str(folder)).folder(), _read(sport, str(folder), defaults)
    inspect = _inspector(folder)
    rows = sport.labels.place(sport.labels.read(listing, labelled=False), inspect).rows
    marks = _marks(sport, listing, inspect)
    requests = []
    for row, roles in zip(rows, sport.files_of(rows, listing.files), strict=True):
        video = roles["video"]
        # The path of a row with a problem is as it was typed, and must not be opened.
        files = {} if row.problem else roles
        completed = Row(f"{folder}: {row.where}", default.values | row.values, row.problem or default.problem)
        request = _request(
            sport, video, completed, {role: str(folder.absolute() / file) for role, file in files.items()}
        )
        requests.append(replace(request, marks=marks.get((row.where, video))))
    return requests


def _marks(sport: Sport, listing: Folder, inspect: Inspect) -> dict[tuple[str, str], SparseModel]:
    """The targets of the rows that have them, by the row's place and video."""
    try:
        rows = sport.labels.place(sport.labels.read(listing, labelled=True), inspect).rows
    except InputError:
        return {}
    return {
        (row.where, row.values["video"]): sport.targets(**sport.values(row, "target"))
        for row in rows
        if not row.problem
    }


def _read(sport: Sport, where: str, values: Mapping[str, object]) -> Row:
    try:
        return read_values(where, values, request_columns(sport))
    except InputError as error:
        return Row(where, {}, str(error).removeprefix(f"{where}: "))


def _inspector(folder: Path) -> Inspect:
    """Opens each of the folder's files once at most."""
    known: dict[str, MediaInfo] = {}

    def inspect(videos: Iterable[str]) -> dict[str, MediaInfo]:
        names = [name for name in videos if name not in known and os.access(folder / name, os.R_OK)]
        known.update(zip(names, inspect_files([(folder / name, name) for name in names]), strict=True))
        return known

    return inspect


def _problem(sport: Sport, row: Row) -> str | None:
    # The settings bound only targets, of which a request has none.
    rules = sport.labels.rules(sport.settings().labels)
    values = row.values | sport.labels.derive(row.values)
    broken = (rule.reason.format_map(values) for rule in rules if not rule.allows(values))
    problem = row.problem or next(broken, None)
    return f"{row.where}: {problem}" if problem else None


def _request(sport: Sport, video: str, row: Row, files: Mapping[str, str]) -> Request:
    cut, details = sport.cut(**sport.values(row, "cut")), sport.details(**sport.values(row, "detail"))
    closed = [
        f"{file} may not be read. Change its permissions."
        for file in files.values()
        if not os.access(file, os.R_OK)
    ]
    return Request(video, files, cut, details, problem=_problem(sport, row) or next(iter(closed), None))
