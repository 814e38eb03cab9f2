"""Times `sidespin serve` beside the bare extraction and model, and beside `mlflow models serve`.

python -m benchmarks.serving [WORKSPACE SPORT=FILE...]

By default the champions are those of the workspace that 0.1.0 wrote, so that nothing has to be trained.
"""

import json
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil
from urllib3 import encode_multipart_formdata

from sidespin.inference.bundle import VERSION_FILE, Bundle
from sidespin.inference.predictor import Predictor
from sidespin.registry.alias import fetch_bundle
from sidespin.registry.publishing import save_model
from sidespin.sports import SPORTS
from sidespin.workspace import Workspace
from sidespin_models.interface import Extracted, Json, Recording
from sidespin_models.media.writer import write_pan

RELEASE = Path(__file__).parent.parent / "tests" / "released" / "0.1.0.tar.xz"
CALLERS = 4
SECONDS = 4
"""Each measurement goes on for at least this long."""


@dataclass(frozen=True)
class ServedInput:
    sport: str
    path: Path

    @property
    def files(self) -> dict[str, Path]:
        beside = map(str, self.path.parent.iterdir())
        return {
            role: Path(file)
            for role, file in SPORTS[self.sport].files_by_role(str(self.path), beside).items()
        }


@dataclass(frozen=True)
class RunningServer:
    process: psutil.Process
    port: int

    def connect(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection("127.0.0.1", self.port))

    def wait(self) -> None:
        while self.process.status() != psutil.STATUS_ZOMBIE:
            with suppress(ConnectionError), self.connect() as connection:
                connection.request("GET", "/health")
                if connection.getresponse().status == 200:
                    return
            time.sleep(0.2)
        raise RuntimeError("A server has ended.")

    def cpu_seconds(self) -> float:
        """With its descendants, also those that have ended."""
        return sum(sum(one.cpu_times()[:4]) for one in (self.process, *self.process.children(recursive=True)))


@dataclass(frozen=True)
class PreparedCall:
    """Its body is encoded once, so that the callers take little from the servers' cores."""

    server: RunningServer
    route: str
    body: bytes
    content_type: str

    def send(self, connection: HTTPConnection) -> bytes:
        connection.request("POST", self.route, self.body, {"Content-Type": self.content_type})
        response = connection.getresponse()
        body = response.read()
        if response.status != 200 or b'"error"' in body:
            raise RuntimeError(f"{self.route} gave {response.status}: {body.decode()}")
        return body

    def once(self) -> Json:
        with self.server.connect() as connection:
            return json.loads(self.send(connection))


@contextmanager
def running(*arguments: object) -> Iterator[RunningServer]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", *map(str, arguments), "--port", str(port)]
    # MLflow starts `uvicorn` by name.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "SIDESPIN_TOKEN": ""}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, process_group=0) as process:
        try:
            yield RunningServer(psutil.Process(process.pid), port)
        finally:
            os.killpg(process.pid, signal.SIGTERM)


def upload_call(server: RunningServer, given: ServedInput) -> PreparedCall:
    files = {role: (path.name, path.read_bytes()) for role, path in given.files.items()}
    return PreparedCall(server, f"/predict/{given.sport}?force=true", *encode_multipart_formdata(files))


def mlflow_call(server: RunningServer, given: ServedInput) -> PreparedCall:
    body = {"dataframe_records": [{"video": str(given.path)}], "params": {"force": True}}
    return PreparedCall(server, "/invocations", json.dumps(body).encode(), "application/json")


def bare_call(predictor: Predictor, given: ServedInput) -> Callable[[], object]:
    """Extraction and the model alone, in this process: no upload, no check of the file, no screening."""
    (extractor, model), sport, sidecars = predictor.load(), predictor.sport, given.files
    recording = Recording(sidecars.pop("video"), given.path.name, sidecars, {"": sport.cut()})

    def call() -> object:
        [extracted] = extractor.extract([recording])
        assert isinstance(extracted, Extracted), extracted
        return model.predict([(extracted.features, sport.details())])

    return call


def median_seconds(*calls: Callable[[], object]) -> list[float]:
    """They are called in turn, so that a busy spell of the machine hits them all."""
    seconds: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + SECONDS
    while time.perf_counter() < end or len(seconds[0]) < 4:
        for call, times in zip(calls, seconds, strict=True):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    return [statistics.median(times[1:]) for times in seconds]  # The first turn warms up.


def throughput(call: PreparedCall) -> tuple[float, float]:
    """Answers a second with several callers at once, and the server's CPU seconds for each."""
    start, cpu = time.perf_counter(), call.server.cpu_seconds()

    def caller(_: int) -> int:
        count = 0
        with call.server.connect() as connection:
            while time.perf_counter() < start + SECONDS:
                call.send(connection)
                count += 1
        return count

    with ThreadPoolExecutor(CALLERS) as pool:
        count = sum(pool.map(caller, range(CALLERS)))
    return count / (time.perf_counter() - start), (call.server.cpu_seconds() - cpu) / count


def compare(given: ServedInput, predictor: Predictor, ours: PreparedCall, theirs: PreparedCall) -> str:
    if ours.once() | {"video": str(given.path)} != theirs.once()["predictions"][0]:
        raise RuntimeError(f"The two servers' answers for {given.path} differ.")
    bare, warm = median_seconds(bare_call(predictor, given), ours.once)
    (rate, cpu), (their_rate, their_cpu) = throughput(ours), throughput(theirs)
    cells = [
        f"{given.path.name}, {len(ours.body) / 1e3:,.0f} kB",
        *(f"{1000 * seconds:.0f}" for seconds in (bare, warm, 1.2 * bare + 0.05)),
        *(f"{rate:.3g}", f"{their_rate:.3g}", f"{rate / their_rate:.1f}x"),
        f"{1000 * cpu:.0f}, {1000 * their_cpu:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def released_inputs(folder: Path) -> tuple[Workspace, list[ServedInput]]:
    shutil.unpack_archive(RELEASE, folder, filter="data")
    write_pan(folder / "1080p.mp4", seconds=1, height=1080)
    poses = np.load(folder / "new" / "strokes" / "synthetic-01-01.pose.npy")
    np.save(folder / "1080p.pose.npy", np.resize(poses, (25, *poses.shape[1:])))
    return Workspace.open(folder), [
        ServedInput("skating", folder / "new" / "skating" / "00.npy"),
        ServedInput("strokes", folder / "new" / "strokes" / "synthetic-01-01.mp4"),
        ServedInput("strokes", folder / "1080p.mp4"),
    ]


def mlflow_model(bundle: Bundle) -> Path:
    model = bundle.folder.with_suffix(".model")
    save_model(bundle.folder, {}, model)
    (model / "data" / VERSION_FILE).write_text(str(bundle.version))
    return model


def main(folder: str | None = None, *named: str) -> None:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if folder:
            workspace, pairs = Workspace.open(folder), (each.split("=", 1) for each in named)
            inputs = [ServedInput(sport, Path(file).absolute()) for sport, file in pairs]
        else:
            workspace, inputs = released_inputs(scratch / "workspace")
        ours = stack.enter_context(running("sidespin", "-C", workspace.folder, "serve"))
        predictors, theirs = {}, {}
        for sport in {given.sport for given in inputs}:
            bundle = fetch_bundle(workspace.settings, sport, None, scratch / sport)
            command = ("mlflow", "models", "serve", "--env-manager", "local", "-m", mlflow_model(bundle))
            predictors[sport], theirs[sport] = Predictor(bundle), stack.enter_context(running(*command))
        for predictor in predictors.values():
            predictor.load()
        for server in (ours, *theirs.values()):
            server.wait()

        rows = []
        for given in inputs:
            calls = upload_call(ours, given), mlflow_call(theirs[given.sport], given)
            rows.append(compare(given, predictors[given.sport], *calls))
    header = ["Input", "Bare, ms", "Warm request, ms", "Allowed, ms", "Answers a second", "MLflow's", "Ratio"]
    header += ["CPU ms an answer, and MLflow's"]
    print(f"| {' | '.join(header)} |", "|---" * len(header) + "|", *rows, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
