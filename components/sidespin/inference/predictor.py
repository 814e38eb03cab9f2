"""Scores new video or features with a bundle's served fit, or says for each why it does not."""

import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from sidespin.hashing import file_hash
from sidespin.inference.bundle import Bundle, local_device
from sidespin.inference.requests import Request
from sidespin.interface.samples import Footage, Predicted, Scored, grouped
from sidespin.progress import progress
from sidespin_models.errors import InputError, SidespinError
from sidespin_models.input_checks import Concern
from sidespin_models.interface import (
    Extracted,
    ExtractionFailure,
    Extractor,
    Model,
    Prediction,
    Recording,
    StreamingModel,
)
from sidespin_models.media.info import MediaInfo, UnreadableFileError
from sidespin_models.media.inspection import DecoderPool
from sidespin_models.media.screening import ScreenedVideo
from sidespin_models.recipe import VIDEO

log = logging.getLogger(__name__)

_PRECOMPUTED = (
    "It was trained on precomputed features, and does not have the encoder that made them. "
    "Give it a .npy file from that encoder, or train on raw video."
)


@dataclass
class _Job:
    """A request on its way to an answer or an error."""

    request: Request
    force: bool
    error: str | None
    answer: Prediction | None = None
    seen: bool = False
    named_by: int | None = None
    warnings: list[str] = field(default_factory=list)
    check_footage: Callable[[], list[Concern]] = list
    """To be called once the features are extracted."""

    def fail(self, reason: str) -> None:
        self.error = f"{self.request.video}: {reason}"

    def weigh(self, concerns: Sequence[Concern]) -> None:
        self.warnings += [concern.message for concern in concerns]
        refusals = [concern.message for concern in concerns if concern.refuses]
        if refusals and not self.force:
            self.fail(" ".join([*refusals, "To answer all the same, use --force."]))


class Predictor:
    """Loads the encoders and the model once, when they are first needed. Threads may share it.

    `namer` is a bundle of the sport that this one is `named_by`.
    """

    def __init__(
        self, bundle: Bundle, device: str = "auto", fast: bool = True, namer: Bundle | None = None
    ) -> None:
        self.bundle, self.sport = bundle, bundle.sport
        self._device, self._fast = device, fast
        self._namer = Predictor(namer, device, fast) if namer else None
        self._learnt = grouped(bundle.manifest.seen[bundle.manifest.served], lambda footage: footage.md5)
        self._loading = threading.Lock()
        self._loaded: tuple[Extractor, Model] | None = None

    def predict(
        self,
        requests: Sequence[Request],
        force: bool = False,
        decoders: DecoderPool | None = None,
        on_progress: Callable[[], None] = lambda: None,
    ) -> list[Predicted]:
        """One item per request, in order. Bad input gets an `error`; faults of the machine are raised.

        `force` answers input that does not look like the sport, with the reasons as warnings.
        A service passes `decoders` that it keeps between calls. Otherwise the call starts its own.
        `on_progress` is called again and again while a model works through a long video.
        """
        jobs = [_Job(request, force, request.problem) for request in requests]
        if waiting := {str(index): job for index, job in enumerate(jobs) if not job.error}:
            with nullcontext(decoders) if decoders else closing(DecoderPool()) as pool:
                self._run(waiting, pool, on_progress)
        return [self._predicted(job) for job in jobs]

    def load(self) -> tuple[Extractor, Model]:
        """A service may call this at its start, so that no request waits for it."""
        with self._loading:
            if self._loaded is None:
                device = local_device(self._device, self._fast)
                extractor = self.bundle.extractor(device)
                self._loaded = extractor, self.bundle.load(self.bundle.manifest.served, device)
            return self._loaded

    def _run(self, jobs: dict[str, _Job], decoders: DecoderPool, on_progress: Callable[[], None]) -> None:
        if self.bundle.manifest.kind == VIDEO:
            decoders.warm()
        extractor, model = self.load()
        by_file = grouped(jobs.items(), lambda entry: tuple(entry[1].request.files.items()))
        recordings = (found for group in by_file.values() for found in self._checked(dict(group), decoders))
        if isinstance(model, StreamingModel):
            for recording in recordings:
                for key in recording.cuts:
                    self._stream(model, extractor, recording, jobs[key], on_progress)
            return
        with progress("Scoring", len(jobs)) as show:
            for done, result in enumerate(extractor.extract(recordings), 1):
                job = jobs[result.key]
                if isinstance(result, ExtractionFailure):
                    job.error = result.reason
                else:
                    _answer(model, result, job)
                job.check_footage = list  # Lets go of the video's thumbnails.
                show(done, "")

    def _stream(
        self,
        model: StreamingModel,
        extractor: Extractor,
        recording: Recording,
        job: _Job,
        on_progress: Callable[[], None],
    ) -> None:
        assert recording.video
        start, end = self._span(job.request)
        namer = self._loaded_namer(job)
        length = min(end or math.inf, recording.video.seconds) - start
        with progress("Seconds of video", math.ceil(length)) as show:

            def advance(seconds: float) -> None:
                show(int(seconds), recording.path.name)
                on_progress()

            try:
                answer = model.stream(extractor, recording.video, job.request.cut, namer, advance)
                job.weigh(job.check_footage())
                job.answer = None if job.error else answer
            except InputError as error:
                job.fail(error.problem if isinstance(error, UnreadableFileError) else str(error))
        job.check_footage = list

    def _loaded_namer(self, job: _Job) -> tuple[Extractor, Model] | None:
        """What is found is of use even without its name."""
        if self._namer is None:
            return None
        try:
            loaded = self._namer.load()
        except SidespinError as error:
            log.warning("%s", error)
            job.warnings.append(
                f"Nothing is named, as the {self._namer.sport.name} model could not be loaded."
            )
            return None
        job.named_by = self._namer.bundle.version
        return loaded

    def _checked(self, jobs: dict[str, _Job], decoders: DecoderPool) -> Iterator[Recording]:
        """The recording of the jobs that share a file, with the cuts that are to be scored, if any are."""
        first = next(iter(jobs.values())).request
        paths = {role: Path(file) for role, file in first.files.items()}
        media_info = {
            role: decoders.info(path, path.name, try_pictures=False) for role, path in paths.items()
        }
        path, video = paths.pop("video"), None
        md5 = file_hash(path, "md5")
        for job in jobs.values():
            span = self._span(job.request)
            job.seen = any(map(Footage(md5, *span).repeats, self._learnt.get(md5, [])))
            if problem := self._problem(job.request, media_info):
                job.fail(problem)
            elif self.bundle.manifest.kind == VIDEO:
                try:
                    video = video or ScreenedVideo(path, first.video, self.sport.footage, decoders)
                    job.weigh(video.concerns_before(video.span(*span)))
                    job.check_footage = partial(video.concerns_after, video.span(*span))
                except UnreadableFileError as error:
                    job.fail(error.problem)
        if cuts := {key: job.request.cut for key, job in jobs.items() if not job.error}:
            yield Recording(path, first.video, paths, cuts, video)

    def _span(self, request: Request) -> tuple[float, float | None]:
        start, end = (getattr(request.cut, column) for column in self.sport.span)
        return start, end

    def _problem(self, request: Request, media_info: dict[str, MediaInfo]) -> str | None:
        """Why the files cannot be scored even by force, if they cannot."""
        labels, wanted = self.sport.labels, self.bundle.manifest.kind
        for role, info in media_info.items():
            if info.problem:
                name = request.names.get(role, Path(request.files[role]).name)
                return info.problem if role == "video" else f"{name}: {info.problem}"
        if problem := labels.check_against_media(request.cut, media_info):
            return problem
        if (kind := labels.kind(media_info)) != wanted:
            remedy = "Give it the video." if wanted == VIDEO else _PRECOMPUTED
            return f"This is {kind}, but the model takes {wanted}. {remedy}"
        return None

    def _predicted(self, job: _Job) -> Predicted:
        request, answer = job.request, job.answer
        predicted = replace(
            request.unanswered(), version=self.bundle.version, seen_in_training=job.seen, error=job.error
        )
        if answer is None:
            return predicted
        warnings = [*job.warnings, *answer.warnings]
        if job.seen:
            warnings.append(
                f"The model was trained on this {self.sport.noun}, so the answer may only repeat its label."
            )
        warned = answer.model_copy(update={"warnings": warnings})
        predicted = replace(predicted, answer=warned, named_by=job.named_by)
        if request.marks is None:
            return predicted
        scored = Scored("", request.video, "", request.cut, request.marks, request.details, answer)
        return replace(predicted, loss=float(self.sport.metrics.losses([scored])[0]))


def _answer(model: Model, extracted: Extracted, job: _Job) -> None:
    try:
        job.weigh(job.check_footage())
        if not job.error:
            job.weigh(model.concerns(extracted.features))
        if not job.error:
            [answer] = model.predict([(extracted.features, job.request.details)])
            job.answer = answer.model_copy(update=dict(extracted.observed or {}))
    except InputError as error:
        job.fail(str(error))
