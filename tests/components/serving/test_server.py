"""One real `sidespin serve`, with a token, on the workspace that 0.1.0 wrote."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.client import HTTPResponse
from itertools import groupby, product
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest

from sidespin.inference.schema import item_model
from sidespin.registry.ledger import LedgerEntry, append, read_ledger
from sidespin.runs.records import TrainedModel
from sidespin.sports import SPORTS
from sidespin.storage.blobs import BLOBS, store_files
from sidespin.workspace import Workspace
from sidespin_models.media.writer import write_video
from tests.conftest import ROOT
from tests.workspaces import change_settings, command

TOKEN = "a-token-for-tests"
WORKERS, QUEUE = 2, 8
LIMITS = {
    "workers": WORKERS,
    "queue": QUEUE,
    "upload_megabytes": 2,
    "stall_seconds": 4,
    "decoder_seconds": 4,
    "poll_seconds": 0.1,
}

# Stands in for a decoder's bugs, which strike only for pictures of certain widths: in the decoder's own
# process, or in the worker, which decodes the sound.
FAULTY_DECODER = """
import os, sys, time
if "inspection_child" in sys.orig_argv[-1]:
    from sidespin_models.media.video import Video
    convert = Video._converted
    def converted(self, frame, *rest):
        if frame.width == 130:
            os.abort()
        if frame.width == 132:
            time.sleep(600)
        return convert(self, frame, *rest)
    Video._converted = converted
if "sidespin.serving.fork_server" in sys.orig_argv:
    from sidespin_models.media.screening import Thumbnail
    of = Thumbnail.of
    def thumbnail(picture, *rest):
        if picture.shape[1] == 134:
            os.abort()
        if picture.shape[1] == 136:
            open(os.environ["HANGING"], "w").close()
            time.sleep(600)
        return of(picture, *rest)
    Thumbnail.of = thumbnail
"""


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.05)
    return found


@dataclass
class Server:
    workspace: Workspace
    process: subprocess.Popen
    client: httpx.Client
    folder: Path

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def routine(self):
        return self.workspace.folder / "new" / "skating" / "00.npy"

    @property
    def clip(self):
        return self.workspace.folder / "new" / "strokes" / "synthetic-01-01.mp4"

    def post(self, sport, video, name=None, **fields):
        files = {"video": (name or video.name, video.read_bytes())}
        if (pose := video.with_suffix(".pose.npy")).exists():
            files["pose"] = "keypoints.npy", pose.read_bytes()
        return self.client.post(f"/predict/{sport}", files=files, data=fields)

    def predicted(self, sport, path, **options):
        """The items of `predict --json`, as if it had been run in the files' folder."""
        text = json.dumps([one.as_json() for one in self.workspace.predict(sport, path, **options)])
        return json.loads(text.replace(f"{path.parent}/", ""))

    def health(self):
        return self.client.get("/health").json()

    def metric(self, name, sport="skating"):
        text = self.client.get("/metrics").text
        return float(re.search(rf'^sidespin_{name}{{sport="{sport}"}} (.+)$', text, re.MULTILINE)[1])

    def workers(self):
        [fork_server] = psutil.Process(self.process.pid).children()
        return fork_server.children()

    def settle(self):
        """Wait until it is as it was at its start: nothing is left of requests or of earlier champions."""
        live = [sport for sport, version in self.health()["champions"].items() if version]
        until(lambda: all(self.metric("workers", sport) == WORKERS for sport in live))
        decoders = [0] * WORKERS + [1] * WORKERS * (len(live) - 1)  # Skating's champion takes no video.
        until(lambda: sorted(len(worker.children()) for worker in self.workers()) == decoders)
        until(lambda: len(list(self.folder.glob("tmp/sidespin-serve-*/*"))) == len(live))
        assert self.metric("requests_in_progress") == self.metric("requests_in_progress", "strokes") == 0

    @contextmanager
    def begun(self, sport, video, held_back):
        """A connection that has sent all but the last bytes of a request; and those bytes."""
        request = self.client.build_request(
            "POST", f"/predict/{sport}", files={"video": (video.name, video.read_bytes())}
        )
        headers = b"".join(b"%s: %s\r\n" % header for header in request.headers.raw)
        whole = b"POST %s HTTP/1.1\r\n%s\r\n%s" % (request.url.raw_path, headers, request.read())
        with socket.create_connection(("127.0.0.1", request.url.port), timeout=60) as connection:
            connection.sendall(whole[: len(whole) - held_back])
            yield connection, whole[len(whole) - held_back :]


def response_on(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    shutil.unpack_archive(ROOT / "tests" / "released" / "0.1.0.tar.xz", folder / "rink", filter="data")
    workspace = change_settings(folder / "rink", serve=LIMITS, compute={"device": "cpu"})
    (folder / "tmp").mkdir()
    (folder / "sitecustomize.py").write_text(FAULTY_DECODER)
    environment = os.environ | {
        "SIDESPIN_TOKEN": TOKEN,
        "TMPDIR": str(folder / "tmp"),
        "HANGING": str(folder / "hanging"),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")])),
    }
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command(workspace, "serve", "--port", 0), env=environment, stderr=log) as process,
        httpx.Client(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60, trust_env=False) as client,
    ):
        server = Server(workspace, process, client, folder)
        try:
            client.base_url = until(lambda: re.search(r"http://127\.0\.0\.1:\d+", server.log))[0]
            until(lambda: client.get("/health").status_code == 200, seconds=300)
            assert server.health()["status"] == "ok", server.log
            yield server
        finally:
            process.kill()
            print(server.log)


@pytest.fixture
def video_of_width(tmp_path):
    def write(width):
        write_video(tmp_path / f"{width}.mp4", np.zeros((20, 96, width, 3), np.uint8), 20)
        return tmp_path / f"{width}.mp4"

    return write


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_uploads_give_the_answers_of_predict_and_nothing_is_written(server, tmp_path):
    shutil.copy(server.clip, tmp_path)
    shutil.copy(server.clip.with_suffix(".pose.npy"), tmp_path)
    (tmp_path / "labels.csv").write_text(f"video,begin,end,side\n{server.clip.name},0.1,0.7,L\n")
    [cut] = server.predicted("strokes", tmp_path, out=tmp_path / "out.csv")
    [routine] = server.predicted("skating", server.routine)
    before = files_of(server.workspace.folder)

    assert server.post("strokes", server.clip, begin="0.1", end="0.7", Side="L").json() == cut
    for titles in ({"Start (s)": "0,1", "Stop (s)": "0:00.7"}, {"Begin Time - msec": "100", "end ms": "700"}):
        assert server.post("strokes", server.clip, side="L", **titles).json() == cut
    assert server.post("skating", server.routine).json() == routine
    assert (cut["video"], cut["version"], cut["side"]) == (server.clip.name, 1, "left")
    for sport, item in (("strokes", cut), ("skating", routine)):
        assert item_model(SPORTS[sport]).model_validate(item).model_fields_set == item.keys()
    assert files_of(server.workspace.folder) == before


def test_a_routine_from_training_is_recognised(server, tmp_path):
    training = TrainedModel.load(server.workspace.store, champion_training(server, 1))
    manifest = json.loads(server.workspace.store.read(BLOBS + training.bundle["bundle.json"]))
    md5 = manifest["seen"][manifest["served"]][0][0]
    shutil.copy(next(Path(server.workspace.settings.store).glob(f"dvc/**/{md5[2:]}")), tmp_path / "old.npy")
    item = server.post("skating", tmp_path / "old.npy").json()
    assert item["seen_in_training"] and [item] == server.predicted("skating", tmp_path / "old.npy")


def champion_training(server, version):
    return read_ledger(server.workspace.store, "skating").candidate(version).training


def test_junk_is_refused_as_predict_refuses_it_unless_forced(server, tmp_path):
    np.save(frozen := tmp_path / "frozen.npy", np.ones((48, 12)))
    refused, forced = server.post("skating", frozen), server.post("skating", frozen, force="true")
    assert (refused.status_code, [refused.json()]) == (422, server.predicted("skating", frozen))
    assert (forced.status_code, [forced.json()]) == (200, server.predicted("skating", frozen, force=True))


def test_nothing_that_a_caller_names_is_opened_and_errors_name_the_callers_file(server, tmp_path):
    os.mkfifo(trap := tmp_path / "trap.mp4")  # Whoever opened it would hang, and not say what is expected.
    video = {"video": ("a.mp4", server.clip.read_bytes())}
    for sport, role in (("strokes", "video"), ("strokes", "pose"), ("skating", "audio")):
        response = server.client.post(f"/predict/{sport}", data={role: str(trap)}, files=video)
        assert response.status_code == 422 and "opens no path" in response.json()["error"]
    playlists = (
        f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{trap}\n#EXT-X-ENDLIST\n",
        f"ffconcat version 1.0\nfile '{trap}'\n",
    )
    for text in playlists:
        for name in ("list.m3u8", "list.ffconcat", "list.mp4"):
            response = server.client.post("/predict/strokes", files={"video": (name, text.encode())})
            assert response.json()["error"].startswith(f"{name}: The file is not a video")
    for name in (str(trap), "../../trap.mp4", "C:\\clips\\trap.mp4"):
        assert server.post("strokes", server.clip, name).json()["video"] == "trap.mp4"
    name = '"Kür"; <b>' + "x" * 300 + ".MP4"
    response = server.client.post(
        "/predict/strokes", files={"video": (name, server.clip.read_bytes()), "pose": ("joints.npy", b"no")}
    )
    assert response.json()["error"].startswith(f"{name}: joints.npy: The file is not a complete .npy")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"json": {"video": "a.npy"}}, "Send multipart/form-data"),
        ({"files": {"audio": ("a.npy", b"1")}}, "no file `video`"),
        ({"files": {"video": ("a.npy", b"")}}, "a.npy: The file is not a complete .npy"),
        ({"files": {"pose": ("a.npy", b"1")}}, "no file 'pose' for skating"),
        ({"files": [("video", ("a.npy", b"1"))] * 2}, "given twice"),
        ({"files": {"video": ("a.npy", b"1")}, "data": {"strat": "3"}}, "no field 'strat'"),
        ({"files": {"video": ("a.npy", b"1")}, "data": {"begin": "3", "start": "4"}}, "`begin` means the"),
        ({"files": {"video": ("a.npy", b"1")}, "data": {"skater": "A", "Name": "B"}}, "`name` means the"),
        (
            {"files": {"video": ("a.npy", b"1")}, "data": {"end" + "." * n: "" for n in range(50)}},
            "more fields",
        ),
        ({"files": {"video": ("a.npy", b"1")}, "params": {"segment": "gala"}}, "a.npy: segment 'gala'"),
        ({"files": {"video": ("a.npy", b"1")}, "data": {"force": "perhaps"}}, "true or false"),
        ({"files": {"video": ("a.npy", b"1")}, "data": {"skater": "x" * 2000}}, "longer than"),
        (
            {"content": b"--b\r\n\0", "headers": {"Content-Type": "multipart/form-data; boundary=b"}},
            "not valid",
        ),
        (
            {"content": b"--b\r\n", "headers": {"Content-Type": "multipart/form-data; boundary=b"}},
            "cut short",
        ),
    ],
)
def test_a_bad_request_is_told_why(server, options, message):
    response = server.client.post("/predict/skating", **options)
    assert response.status_code == 422 and message in response.json()["error"]


def test_a_huge_upload_is_refused_before_it_has_arrived(server, tmp_path):
    (tmp_path / "huge.npy").write_bytes(bytes(3_000_000))
    with server.begun("skating", tmp_path / "huge.npy", held_back=3_000_000) as (connection, _):
        assert response_on(connection)[0] == 413
    head = b'--b\r\nContent-Disposition: form-data; name="video"; filename="huge.npy"\r\n\r\n'
    unannounced = server.client.post(
        "/predict/skating",
        content=iter([head, *[bytes(100_000)] * 30]),
        headers={"Content-Type": "multipart/form-data; boundary=b"},
    )
    assert unannounced.status_code == 413 and "larger than 2 MB" in unannounced.json()["error"]
    server.settle()


def test_slow_callers_hold_no_worker_and_a_full_queue_refuses_at_once(server):
    with ExitStack() as stack:

        def stall():
            return stack.enter_context(server.begun("skating", server.routine, held_back=500))[0]

        slow = [stall() for _ in range(WORKERS + QUEUE - 1)]
        assert server.post("skating", server.routine).status_code == 200
        stall()
        until(lambda: server.metric("requests_in_progress") == WORKERS + QUEUE)
        status, body = response_on(stall())
        assert status == 503 and "queue is full" in body["error"]
        assert server.post("strokes", server.clip).status_code == 200
        assert response_on(slow[0])[0] == 408
    server.settle()


def test_a_crash_or_hang_of_the_decoder_costs_that_request(server, video_of_width):
    good = server.post("strokes", server.clip).json()
    videos = [video_of_width(132), server.clip, video_of_width(130), video_of_width(134), server.clip]
    with ThreadPoolExecutor(len(videos)) as pool:
        hang, first, crash, worker_crash, last = pool.map(lambda one: server.post("strokes", one), videos)
    assert first.json() == last.json() == good
    assert hang.status_code == 422 and "132.mp4: The video makes the decoder hang" in hang.json()["error"]
    assert crash.status_code == 422 and "130.mp4: The video crashes the decoder" in crash.json()["error"]
    assert worker_crash.status_code == 500 and "134.mp4: The worker failed" in worker_crash.json()["error"]
    server.settle()


def test_a_worker_is_taken_back_from_a_caller_who_has_left(server, video_of_width):
    before = set(server.workers())
    with server.begun("strokes", video_of_width(136), held_back=0):
        until((server.folder / "hanging").exists)
    until(lambda: len(before - set(server.workers())) == 1)
    server.settle()


def test_eight_callers_see_no_error_and_no_mixed_answer_across_a_rollback_and_a_promotion(server, unverified):
    expected = {
        version: server.predicted("skating", server.routine, version=version)[0] for version in (1, 2)
    }
    assert expected[1]["scores"] != expected[2]["scores"]
    callers, done = [[] for _ in range(8)], threading.Event()

    def call(items):
        while not done.wait(0.1):
            items.append(server.post("skating", server.routine).json())

    def all_get(version):
        until(lambda: all(items and items[-1].get("version") == version for items in callers))

    with ThreadPoolExecutor(len(callers)) as pool:
        calls = [pool.submit(call, items) for items in callers]
        try:
            all_get(1)
            server.workspace.approve("skating", 2, "A test.", override=True)
            all_get(2)
            server.workspace.rollback("skating")
            all_get(1)
        finally:
            done.set()
    for finished, items in zip(calls, callers, strict=True):
        finished.result()
        assert all(item == expected[item.get("version")] for item in items)
        assert [version for version, _ in groupby(item["version"] for item in items)] == [1, 2, 1]
    server.settle()


def test_a_champion_that_fails_its_check_is_not_served(server):
    store = server.workspace.store
    training = TrainedModel.load(store, champion_training(server, 2))
    record = json.loads(store.read(BLOBS + training.smoke_test["probe.json"]))
    record["answer"]["scores"]["tes"] += 10
    (changed := server.folder / "changed").mkdir()
    (changed / "probe.json").write_text(json.dumps(record))
    smoke_test = training.smoke_test | store_files(store, changed)
    training.model_copy(update={"smoke_test": smoke_test}).save(store, champion_training(server, 2))

    append(store, "skating", lambda _: LedgerEntry(action="approved", version=2))
    [problem] = until(lambda: server.health()["problems"])
    assert "version 2, could not be loaded or failed its check" in problem
    assert "Version 1 still answers. Its answer differs" in server.log
    assert (
        server.health()["champions"]["skating"]
        == server.post("skating", server.routine).json()["version"]
        == 1
    )

    training.save(store, champion_training(server, 2))
    until(lambda: server.health()["champions"]["skating"] == 2)
    assert server.health()["status"] == "ok"
    append(store, "skating", lambda _: LedgerEntry(action="rolled_back", version=1))
    until(lambda: server.health()["champions"]["skating"] == 1)
    server.settle()


def test_it_answers_while_the_store_hangs(server):
    store = server.workspace.store
    number = len(read_ledger(store, "skating").entries) + 1
    first = Path(store.url(LedgerEntry.key("skating/00000001")))
    kept = first.rename(server.folder / "entry")
    os.mkfifo(first)
    LedgerEntry(number=number, action="tag_refused", version=2).create(store, f"skating/{number:08}")
    with first.open("wb") as pipe:  # Opens once the server is reading it.
        kept.replace(first)
        assert server.post("skating", server.routine).json()["version"] == 1
        pipe.write(first.read_bytes())


def test_it_answers_while_the_store_is_away_even_if_its_workers_are_killed(server):
    store, before = Path(server.workspace.settings.store), server.post("skating", server.routine).json()
    away = store.rename(store.with_name("away"))
    try:
        until(lambda: len(server.health()["problems"]) == len(SPORTS))
        for worker in (workers := [worker for worker in server.workers() if not worker.children()]):
            worker.kill()
        psutil.wait_procs(workers)
        assert server.post("skating", server.routine).json() == before
        assert not store.exists()
    finally:
        away.rename(store)
    until(lambda: server.health()["status"] == "ok")


def test_all_but_health_and_the_page_needs_the_token(server):
    def status(method, path):
        return server.client.request(method, path, headers={"Authorization": "Bearer wrong"}).status_code

    assert [status("GET", path) for path in ("/health", "/", "/metrics", "/openapi.json")] == [
        200,
        200,
        401,
        401,
    ]
    assert [status("POST", path) for path in ("/predict/skating", "/page/skating")] == [401, 401]


def test_it_describes_and_measures_itself(server):
    description = server.client.get("/openapi.json").json()
    form = description["paths"]["/predict/strokes"]["post"]["requestBody"]["content"]["multipart/form-data"]
    assert {"video", "pose", "begin", "side", "force"} < form["schema"]["properties"].keys()
    assert "intervals" in description["components"]["schemas"]["SkatingItem"]["properties"]
    assert [server.client.get(path).status_code for path in ("/docs", "/redoc")] == [404, 404]
    assert "Choose from: skating" in server.client.post("/predict/curling").json()["error"]
    before = server.metric("request_seconds_count")
    server.post("skating", server.routine)
    assert server.metric("request_seconds_count") == before + 1
    assert server.metric("champion_version", "strokes") == 1


def look(page, path):
    """At the page as it is now, on a phone and on a desk, in light and in dark."""
    for width, scheme in product((390, 1280), ("light", "dark")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.screenshot(path=f"{path}-{width}-{scheme}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(re.search(r"\d+", background)[0]) < 128) is (scheme == "dark")


def test_the_page_shows_answers_and_errors_and_loads_nothing_from_elsewhere(server, browser, tmp_path):
    page = browser.new_page()
    addresses, errors = [], []
    page.on("request", lambda request: addresses.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(str(server.client.base_url))

    page.set_input_files("#files", {"name": "match.mp4", "mimeType": "", "buffer": bytes(2_000_001)})
    page.get_by_text("larger than 2 MB").wait_for()
    assert "`sidespin predict` takes a file of any size" in page.inner_text("#error")

    routine = {"name": "<i>Kür.npy", "mimeType": "", "buffer": server.routine.read_bytes()}
    page.set_input_files("#files", routine)
    page.get_by_text("The token is missing or wrong").wait_for()
    look(page, tmp_path / "error")
    page.fill("#token", TOKEN)
    page.click("#again")
    page.locator("#answer polyline").first.wait_for()
    item = server.post("skating", server.routine).json()
    shown = page.inner_text("#answer")
    assert (
        f"{item['scores']['tes']:.1f}" in shown
        and f"<i>Kür.npy, answered by version {item['version']}" in shown
    )
    assert page.locator("#options-skating input[name=skater]").count() == 1
    look(page, tmp_path / "skating")

    page.check("[value=strokes]")
    page.click("summary")
    page.select_option("#options-strokes [name=side]", "left")
    page.set_input_files("#files", [server.clip.with_suffix(".pose.npy"), server.clip])
    page.locator("#answer table").wait_for()
    assert page.inner_text(".figures b") == server.post("strokes", server.clip, side="left").json()["label"]
    look(page, tmp_path / "strokes")

    assert all(address.startswith(str(server.client.base_url)) for address in addresses) and not errors
    page.close()


def test_rallies_are_served_once_approved_and_named_as_by_predict(
    server, with_rallies, samples, browser, tmp_path
):
    store, video = server.workspace.store, samples / "rallies" / "synthetic-7" / "synthetic-07-01.mp4"
    for folder in ("blobs", "runs", "ledger/rallies"):
        shutil.copytree(with_rallies.store.url(folder), store.url(folder), dirs_exist_ok=True)
    until(lambda: server.health()["champions"]["rallies"])
    item = server.post("rallies", video).json()
    assert [item] == server.predicted("rallies", video) and item["strokes"][0]["label"]

    page = browser.new_page()
    page.goto(str(server.client.base_url))
    page.fill("#token", TOKEN)
    page.check("[value=rallies]")
    page.set_input_files("#files", {"name": "a.mp4", "mimeType": "", "buffer": video.read_bytes()})
    page.locator("#answer table").wait_for()
    look(page, tmp_path / "rallies")
    assert page.locator("#answer td:last-child").all_inner_texts() == [
        one["label"] for one in item["strokes"]
    ]
    page.close()


def test_sigterm_lets_an_accepted_request_finish_and_leaves_nothing(server):
    server.settle()
    descendants = psutil.Process(server.process.pid).children(recursive=True)
    with server.begun("strokes", server.clip, held_back=100) as (connection, rest):
        until(lambda: server.metric("requests_in_progress", "strokes"))
        for process in (server.process, *descendants):  # As systemd does.
            process.send_signal(signal.SIGTERM)
        time.sleep(0.5)
        connection.sendall(rest)
        status, item = response_on(connection)
    assert (status, item["version"], server.process.wait(60)) == (200, 1, 0)
    until(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in descendants))
    assert "once the accepted requests (1) are answered" in server.log
    assert not list(server.folder.glob("tmp/sidespin-*")) and "Traceback" not in server.log
