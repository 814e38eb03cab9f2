"""Scores new video or features with a bundle's served fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sidespin.inference.bundle import Bundle, local_device
from sidespin.interface.columns import Row
from sidespin.interface.sport import Predicted, Sport, file_problem, files_by_role, values_for
from sidespin.progress import progress
from sidespin.storage.sources import Source
from sidespin_models.errors import InputError
from sidespin_models.interface import ExtractionFailure, Extractor, Json, Model, Recording
from sidespin_models.media.inspection import inspect_files
from sidespin_models.recipe import VIDEO

_MOST_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class Request:
    row: Row
    files: Mapping[str, str]
    """Local paths by role."""


def file_request(sport: Sport, values: Json) -> Request:
    """For one file, named by `values["video"]`."""
    path = Path(values["video"])
    if not path.is_file():
        raise InputError(f"There is no file {path}. Name a video, a features file or a competition's folder.")
    beside = [str(file) for file in path.parent.iterdir()]
    return Request(Row(str(path), values), files_by_role(sport, str(path), beside))


def folder_requests(sport: Sport, folder: Path, defaults: Json) -> list[Request]:
    """For each row of a competition's sheet, which need not have scores or labels."""
    files = Source.at(str(folder)).folder()
    rows = sport.labels.read(files, labelled=False).rows
    _refuse([f"{folder}: {row.where}: {row.problem}" for row in rows if row.problem])
    return [
        Request(
            Row(row.where, defaults | row.values),
            {
                role: str(folder / file)
                for role, file in files_by_role(sport, row.values["video"], files.files).items()
            },
        )
        for row in rows
    ]


def as_json(predicted: Predicted) -> Json:
    return {"video": predicted.video, **predicted.cut, **predicted.answer}


class Predictor:
    """Loads the encoders and the fit once, however many files it is given."""

    def __init__(self, bundle: Bundle, device: str = "auto") -> None:
        self.bundle = bundle
        self.device = local_device(device)

    @cached_property
    def extractor(self) -> Extractor:
        return self.bundle.sport.family.extractor(self.bundle.recipe, self.device)

    @cached_property
    def fit(self) -> Model:
        return self.bundle.load(self.bundle.manifest.served, self.device)

    def predict(self, requests: Sequence[Request]) -> list[Predicted]:
        self._check(requests)
        sport = self.bundle.sport
        cuts = [values_for(sport, request.row, "cut") for request in requests]
        details = [values_for(sport, request.row, "detail") for request in requests]
        answers = {}
        with progress("Scoring", len(requests)) as show:
            for result in self.extractor.extract(_recordings(requests, cuts)):
                index = int(result.key)
                if isinstance(result, ExtractionFailure):
                    raise InputError(result.reason)
                answers[index] = self.fit.predict([(result.features, details[index])])[0]
                show(len(answers), "")
        return [
            Predicted(request.row.values["video"], cuts[index], details[index], answers[index])
            for index, request in enumerate(requests)
        ]

    def _check(self, requests: Sequence[Request]) -> None:
        """Refuse bad files before any work is spent on the good ones."""
        sport, wanted = self.bundle.sport, self.bundle.manifest.kind
        files = sorted({file for request in requests for file in request.files.values()})
        media_info = dict(zip(files, inspect_files([(Path(file), file) for file in files]), strict=True))
        problems = []
        for request in requests:
            if problem := file_problem(sport, request.row, request.files, media_info):
                problems.append(problem)
            elif (
                kind := sport.labels.kind({role: media_info[f] for role, f in request.files.items()})
            ) != wanted:
                remedy = "Give it the video." if wanted == VIDEO else _PRECOMPUTED
                problems.append(
                    f"{request.files['video']} is {kind}, but this model takes {wanted}. {remedy}"
                )
        _refuse(problems)


_PRECOMPUTED = (
    "It was trained on precomputed features, and does not have the encoder that made them. "
    "Give it a .npy file from that encoder, or train on raw video."
)


def _recordings(requests: Sequence[Request], cuts: Sequence[Json]) -> list[Recording]:
    by_video: dict[str, list[int]] = {}
    for index, request in enumerate(requests):
        by_video.setdefault(request.files["video"], []).append(index)
    return [
        Recording(
            path=Path(video),
            name=video,
            sidecars={
                role: Path(file) for role, file in requests[indices[0]].files.items() if role != "video"
            },
            cuts={str(index): cuts[index] for index in indices},
        )
        for video, indices in by_video.items()
    ]


def _refuse(problems: Sequence[str]) -> None:
    if problems:
        more = len(problems) - _MOST_PROBLEMS_SHOWN
        raise InputError(
            "\n".join(problems[:_MOST_PROBLEMS_SHOWN]) + (f"\nAnd {more} more." if more > 0 else "")
        )
