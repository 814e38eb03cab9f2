"""The work that is timed for each release. Each function returns seconds."""

import json
import shutil
import socket
import time
from pathlib import Path

import numpy as np
import requests
import yaml

from benchmarks.commands.release import Release
from sidespin_models.media.writer import write_video

ROUTINES = 25
"""In a tiny competition."""
ONE_EPOCH = ("--set", "model.training.epochs=1")

_TINY_MODEL = "skating: {model: {mixer: {width: 16, knots: 4}, training: {rate: 0.005}}}"
_FIRST_SPORTS = ("skating", "strokes")
_MANY_ROWS = 20_000
_PATIENCE_SECONDS = 900


def tiny_competition(parent: Path, number: int) -> Path:
    folder, random = parent / f"cup-{number}", np.random.default_rng(number)
    folder.mkdir()
    lines, date = ["video,date,tes,pcs"], np.datetime64("2000-01-01") + 30 * number
    for index, level in enumerate(random.uniform(-1, 1, ROUTINES)):
        np.save(folder / f"{index}.npy", level + random.standard_normal((40, 32), np.float32))
        lines.append(f"{index}.npy,{date},{30 + 9 * level:.2f},{28 + 6 * level:.2f}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


def tiny_archive(release: Release, routines: int) -> Path:
    """A workspace with that many routines of small precomputed features."""
    workspace, inputs = release.new_workspace(_TINY_MODEL), release.new_folder()
    competitions = [tiny_competition(inputs, number) for number in range(routines // ROUTINES)]
    release.seconds("-C", workspace, "add", "skating", *competitions)
    return workspace


def small_run(release: Release) -> float:
    return release.seconds("-C", tiny_archive(release, 500), "run", "skating", *ONE_EPOCH)


def first_run(sport: str, competitions: Path, release: Release) -> float:
    """With default settings, from competitions that have been added and not yet extracted."""
    release.forget()
    workspace = release.new_workspace()
    release.seconds("-C", workspace, "add", sport, *sorted(competitions.glob("*/")))
    return release.seconds("-C", workspace, "run", sport)


def demo(release: Release) -> float:
    release.forget()
    shutil.rmtree(release.folder / "demo", ignore_errors=True)
    return release.seconds("demo", release.folder / "demo")


def predict(sport: str, release: Release) -> float:
    workspace = _copy_of_demo(release)
    video = min((workspace / "new" / sport).glob("*.mp4"))
    return release.median_seconds("-C", workspace, "predict", sport, video)


def one_more_competition(release: Release) -> float:
    """From triggering both ingestions under the real scheduler until both candidates are in the ledger."""
    workspace = _copy_of_demo(release)
    settings = yaml.safe_load((workspace / "sidespin.yaml").read_text())
    settings["schedule"] |= dict.fromkeys(("ingest", "retrain", "promote"))
    (workspace / "sidespin.yaml").write_text(yaml.safe_dump(settings))
    for sport in _FIRST_SPORTS:
        shutil.rmtree(workspace / "inbox" / sport)  # As copies, the earlier ones would be looked at again.
        shutil.copytree(workspace / "new" / sport, workspace / "inbox" / sport / "one-more")

    def entries() -> np.ndarray:
        return np.array([len([*workspace.glob(f"store/ledger/{sport}/[0-9]*")]) for sport in _FIRST_SPORTS])

    services = ["airflow", "mlflow", *(["serve"] if "serve-port" in _help_of_up(release) else [])]
    ports = {service: _free_port() for service in services}
    options = [f"--{service}-port={port}" for service, port in ports.items()]
    with release.start("-C", workspace, "up", *options) as up:
        try:
            if not any("Ctrl-C" in line for line in up.stdout or ()):
                raise RuntimeError("`up` did not start.")
            time.sleep(20)  # Until it has settled, as it would have when a competition arrives.
            before, start = entries(), time.perf_counter()
            _trigger_ingestions(workspace, f"http://127.0.0.1:{ports['airflow']}")
            while not (entries() > before).all():
                if time.perf_counter() - start > _PATIENCE_SECONDS:
                    raise RuntimeError(f"No candidate came. Airflow's logs are in {workspace}.")
                time.sleep(0.2)
            return time.perf_counter() - start
        finally:
            up.terminate()
            up.communicate()


def add_many_rows(release: Release) -> float:
    """Strokes of one long video."""
    folder, label = release.new_folder(), "Offensive Forehand Loop"
    write_video(
        folder / "match.mp4", (np.full((32, 32, 3), n % 256, np.uint8) for n in range(_MANY_ROWS + 25))
    )
    rows = (f"match.mp4,{n},{n + 20},{label},2020-01-0{1 + n % 3}" for n in range(_MANY_ROWS))
    (folder / "labels.csv").write_text("\n".join(["video,begin,end,label,date", *rows]))
    return release.seconds("-C", release.new_workspace(), "add", "strokes", folder)


def _copy_of_demo(release: Release) -> Path:
    if not (release.folder / "demo").exists():
        demo(release)
    return shutil.copytree(release.folder / "demo", release.new_folder() / "demo")


def _help_of_up(release: Release) -> str:
    return release.start("up", "--help").communicate()[0]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _trigger_ingestions(workspace: Path, url: str) -> None:
    password = json.loads((workspace / ".sidespin" / "airflow" / "password.json").read_text())["admin"]
    with requests.Session() as session:
        session.trust_env = False
        login = session.post(f"{url}/auth/token", json={"username": "admin", "password": password})
        session.headers["Authorization"] = f"Bearer {login.json()['access_token']}"
        for sport in _FIRST_SPORTS:
            runs = f"{url}/api/v2/dags/sidespin_{sport}_ingest/dagRuns"
            session.post(runs, json={"logical_date": None}).raise_for_status()
