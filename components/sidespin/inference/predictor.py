"""Scores new video or features with a bundle's served fit."""

import threading
from collections.abc import Sequence
from pathlib import Path

from sidespin.inference.bundle import Bundle, local_device
from sidespin.inference.requests import Request, refuse
from sidespin.interface.samples import Predicted, grouped
from sidespin.progress import progress
from sidespin_models.errors import InputError
from sidespin_models.interface import ExtractionFailure, Extractor, Model, Recording
from sidespin_models.media.inspection import inspect_files
from sidespin_models.recipe import VIDEO

_PRECOMPUTED = (
    "It was trained on precomputed features, and does not have the encoder that made them. "
    "Give it a .npy file from that encoder, or train on raw video."
)


class Predictor:
    """Loads the encoders and the model once, at the first good request. Threads may share it."""

    def __init__(self, bundle: Bundle, device: str = "auto") -> None:
        self.bundle = bundle
        self.device = local_device(device)
        self._loading = threading.Lock()
        self._loaded: tuple[Extractor, Model] | None = None

    def predict(self, requests: Sequence[Request]) -> list[Predicted]:
        self._check(requests)
        extractor, model = self._load()
        answers = {}
        with progress("Scoring", len(requests)) as show:
            for result in extractor.extract(_recordings(requests)):
                if isinstance(result, ExtractionFailure):
                    raise InputError(result.reason)
                index = int(result.key)
                [answers[index]] = model.predict([(result.features, requests[index].details)])
                show(len(answers), "")
        return [Predicted(one.video, one.cut, one.details, answers[i]) for i, one in enumerate(requests)]

    def _load(self) -> tuple[Extractor, Model]:
        with self._loading:
            if self._loaded is None:
                extractor = self.bundle.sport.family.extractor(self.bundle.recipe, self.device)
                self._loaded = extractor, self.bundle.load(self.bundle.manifest.served, self.device)
            return self._loaded

    def _check(self, requests: Sequence[Request]) -> None:
        """Refuse bad files before any work is spent on the good ones."""
        labels, wanted = self.bundle.sport.labels, self.bundle.manifest.kind
        files = sorted({file for request in requests for file in request.files.values()})
        media_info = dict(zip(files, inspect_files([(Path(file), file) for file in files]), strict=True))
        refuse([f"{file}: {found.problem}" for file, found in media_info.items() if found.problem])
        problems = []
        for request in requests:
            video, by_role = (
                request.files["video"],
                {role: media_info[f] for role, f in request.files.items()},
            )
            if problem := labels.check_against_media(request.cut, by_role):
                problems.append(f"{video}: {problem}")
            elif (kind := labels.kind(by_role)) != wanted:
                remedy = "Give it the video." if wanted == VIDEO else _PRECOMPUTED
                problems.append(f"{video} is {kind}, but this model takes {wanted}. {remedy}")
        refuse(problems)


def _recordings(requests: Sequence[Request]) -> list[Recording]:
    """One for each file, whose cuts are keyed by their requests' indices."""
    recordings = []
    for video, indices in grouped(range(len(requests)), lambda i: requests[i].files["video"]).items():
        sidecars = {role: Path(file) for role, file in requests[indices[0]].files.items() if role != "video"}
        recordings.append(Recording(Path(video), video, sidecars, {str(i): requests[i].cut for i in indices}))
    return recordings
