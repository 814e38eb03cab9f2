"""A worker process: loads one version, checks it, and then scores one upload at a time."""

import logging
import os
import select
import socket
import tempfile
import threading
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from pydantic_core import to_json

from sidespin.inference.bundle import Bundle, local_device
from sidespin.inference.predictor import Predictor
from sidespin.inference.requests import upload_request
from sidespin.inference.smoke_test import gives_recorded_answer
from sidespin.interface.samples import Predicted
from sidespin.serving.messages import PROGRESS, Reply, Upload, WorkerSetup
from sidespin.serving.page import render_answer
from sidespin_models.errors import InfrastructureError, SidespinError
from sidespin_models.media.inspection import DecoderPool
from sidespin_models.media.writer import write_pan
from sidespin_models.recipe import VIDEO

log = logging.getLogger(__name__)


class Scorer:
    def __init__(self, setup: WorkerSetup, on_progress: Callable[[], None] = lambda: None) -> None:
        bundle = Bundle.open(setup.bundle, setup.version)
        device = local_device(setup.device, setup.fast)
        namer = Bundle.open(*setup.namer) if setup.namer else None
        self._predictor, self._on_progress = Predictor(bundle, device.type, setup.fast, namer), on_progress
        self._decoders = DecoderPool(setup.decoder_seconds)
        self._takes_video, self._all_threads = bundle.manifest.kind == VIDEO, torch.get_num_threads()
        self.warm_decoder()
        _, model = self._predictor.load()
        if not gives_recorded_answer(bundle, model, setup.smoke_test):
            raise InfrastructureError("Its answer differs from the one that was recorded in training.")
        if self._takes_video and device.type == "cuda":
            self._rehearse(setup.bundle.parent)

    def reply(self, upload: Upload) -> Reply:
        # Features are scored in many small steps, where waking a thread on a busy core costs a third more.
        threads = max(1, self._all_threads // upload.busy_workers)
        if not self._takes_video and threads != torch.get_num_threads():
            torch.set_num_threads(threads)
        predicted = self._predict(upload)
        if upload.for_page and predicted.answer:
            return Reply(body=render_answer(self._predictor.sport, predicted))
        item = to_json(predicted.as_json(), inf_nan_mode="null")
        return Reply(body=item.decode(), refused=predicted.answer is None)

    def warm_decoder(self) -> None:
        if self._takes_video:
            self._decoders.warm()

    def _predict(self, upload: Upload) -> Predicted:
        sport, decoders = self._predictor.sport, self._decoders
        request = upload_request(sport, upload.files, upload.names, upload.values, decoders)
        return self._predictor.predict([request], upload.force, decoders, self._on_progress)[0]

    def _rehearse(self, parent: Path) -> None:
        """Networks are compiled and checked on their first video, which no caller should wait for."""
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            video = Path(folder, "rehearsal.mp4")
            write_pan(video, seconds=1, height=72)
            upload = Upload(files={"video": video}, names={"video": video.name}, values={}, force=True)
            try:
                self._predict(upload)
            except SidespinError as error:  # Such as a missing detector, which clips with poses do not need.
                log.warning("A trial video could not be scored. %s", error)


def work(channel: socket.socket) -> None:
    """Returns once the server has let go of the channel, or has died, even in the middle of an upload."""
    threading.Thread(target=_answer, args=[channel], daemon=True).start()
    hangup = select.poll()
    hangup.register(channel, select.POLLHUP)
    hangup.poll()


def _answer(channel: socket.socket) -> None:
    """A fault is the last reply: a worker that has had one, on a GPU above all, cannot be trusted."""

    def send(reply: Reply) -> None:
        channel.sendall(reply.model_dump_json().encode() + b"\n")

    try:
        channel.sendall(b"%d\n" % os.getpid())
        lines = channel.makefile("rb")
        scorer = Scorer(WorkerSetup.model_validate_json(lines.readline()), partial(channel.sendall, PROGRESS))
        send(Reply())
        for line in lines:
            send(scorer.reply(Upload.model_validate_json(line)))
            scorer.warm_decoder()
    except Exception as error:
        send(Reply(fault=str(error) if isinstance(error, SidespinError) else traceback.format_exc()))
    finally:
        os._exit(0)
