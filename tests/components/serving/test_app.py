"""The service in this process, on a workspace with no champion; and a worker's part."""

import asyncio
import json
import socket
import time
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from starlette.exceptions import HTTPException
from starlette.testclient import TestClient

from sidespin.registry.ledger import LedgerEntry, append, read_ledger
from sidespin.runs.records import TrainedModel
from sidespin.serving import champion, predictions
from sidespin.serving.app import create_app
from sidespin.serving.champion import ChampionService
from sidespin.serving.messages import Reply, Upload, WorkerSetup
from sidespin.serving.processes import ForkServer
from sidespin.serving.worker import Scorer
from sidespin.settings import Serve, Settings
from sidespin.sports import SPORTS
from sidespin.storage.blobs import fetch_files
from sidespin_models.errors import InputError
from tests.workspaces import copied


@pytest.fixture
def client(tmp_path):
    """It follows the ledgers once it is entered."""
    settings = Settings(store=str(tmp_path))
    services = [ChampionService(settings, sport, ForkServer(tmp_path), tmp_path) for sport in SPORTS.values()]
    return TestClient(create_app(services, settings.serve, token=None), "http://localhost:8000")


def test_it_is_starting_until_it_has_read_the_ledgers_and_then_has_no_champion(client, tmp_path):
    assert (client.get("/health").status_code, client.get("/health").json()["status"]) == (503, "starting")
    with client:
        while client.get("/health").status_code != 200:
            time.sleep(0.01)
        assert client.get("/health").json() == {
            "status": "ok",
            "champions": dict.fromkeys(SPORTS),
            "problems": [],
        }
        response = client.post("/predict/skating", files={"video": ("a.mp4", b"")})
    assert response.status_code == 503 and "no skating champion" in response.json()["error"]
    assert not list(tmp_path.iterdir())


def test_a_store_that_is_not_mounted_at_the_start_is_not_taken_for_a_new_one(client, tmp_path):
    tmp_path.rmdir()
    with client:
        while (health := client.get("/health").json())["status"] == "starting":
            time.sleep(0.01)
        assert health["status"] == "degraded"
        assert "ledger cannot be read" in client.post("/predict/skating").json()["error"]


def test_a_ledger_that_cannot_be_read_at_the_start_is_named_until_it_can(client, tmp_path):
    entry = tmp_path / LedgerEntry.key("skating/00000001")
    entry.parent.mkdir(parents=True)
    entry.write_text("{")
    with client:
        while not (health := client.get("/health").json())["problems"]:
            time.sleep(0.01)
        assert health["status"] == "starting"
        response = client.post("/predict/skating")
        assert (response.status_code, [response.json()["error"]]) == (503, health["problems"])
        assert health["problems"] == ["The skating ledger cannot be read, so its champion is unknown."]
        entry.unlink()
        while client.get("/health").json()["status"] != "ok":
            time.sleep(0.01)


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({}, True),
        ({"Host": "127.0.0.1:9000", "Origin": "http://127.0.0.1:9000"}, True),
        ({"Host": "[::1]:8000", "Sec-Fetch-Site": "same-origin"}, True),
        ({"Origin": "https://site.example"}, False),
        ({"Origin": "null"}, False),
        ({"Origin": "http://localhost:3000"}, False),
        ({"Sec-Fetch-Site": "same-site"}, False),
        ({"Host": "site.example", "Origin": "http://site.example", "Sec-Fetch-Site": "same-origin"}, False),
        ({"Host": "127.0.0.1.site.example"}, False),
    ],
)
def test_another_sites_page_cannot_use_it(client, headers, allowed):
    assert client.post("/predict/skating", headers=headers).status_code == (503 if allowed else 403)


@pytest.mark.parametrize("token", ["", " "])
@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_any_host_but_loopback_needs_a_token(workspace, monkeypatch, host, token):
    monkeypatch.setenv("SIDESPIN_TOKEN", token)
    monkeypatch.setattr(socket, "create_server", None)
    with pytest.raises(InputError, match="Set SIDESPIN_TOKEN"):
        workspace.serve(host)


def test_a_port_that_is_taken_is_explained(workspace):
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(InputError, match="--port"):
        workspace.serve(port=other.getsockname()[1])


def test_a_worker_checks_its_model_on_its_device_and_shows_the_intervals(
    candidate, cups, device, tmp_path, request
):
    store = candidate.store
    training = TrainedModel.load(store, read_ledger(store, "skating").candidate(1).training)
    setup = WorkerSetup(
        bundle=fetch_files(store, training.bundle, tmp_path / "bundle"),
        smoke_test=fetch_files(store, training.smoke_test, tmp_path / "smoke-test"),
        version=1,
        device=device.type,
        fast=True,
        decoder_seconds=1,
    )
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    scorer = Scorer(setup)
    assert next(scorer._predictor.load()[1].parameters()).device.type == device.type
    upload = Upload(files={"video": f"{cups[0]}/00.npy"}, names={"video": "a.npy"}, values={})
    item = json.loads(scorer.reply(upload).body)
    shared = json.loads(scorer.reply(upload.model_copy(update={"busy_workers": 2})).body)
    assert torch.get_num_threads() == 1 and shared["scores"] == pytest.approx(item["scores"], rel=1e-5)
    shown = scorer.reply(upload.model_copy(update={"for_page": True})).body
    assert torch.get_num_threads() == 2
    for low, high in item["intervals"].values():
        assert f"80% interval: {low:.1f} to {high:.1f}" in shown
    assert "was trained on this routine" in shown


def test_the_time_limit_starts_anew_while_a_worker_gets_further_in_a_match(tmp_path, monkeypatch):
    """The clock is made to jump, so that a match takes longer than the limit."""
    limits, now = Serve(timeout_seconds=0.05), [1.0]
    for module in (champion, predictions):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now[0]))

    async def answer(signs_of_life):
        service = ChampionService(Settings(), SPORTS["rallies"], ForkServer(tmp_path), tmp_path)
        upload = Upload(files={}, names={"video": "a.mp4"}, values={})
        caller = SimpleNamespace(receive=asyncio.Event().wait)
        waiting = asyncio.create_task(predictions._reply(caller, service, upload, limits))
        queued = await service._queue.get()
        for _ in range(3):
            now[0] += 0.04
            if signs_of_life:
                service._note_progress()
            await asyncio.wait([waiting], timeout=0.1)
        if not waiting.done():
            queued.reply.set_result(Reply(body="found"))
        return await waiting

    assert asyncio.run(answer(signs_of_life=True)).body == "found"
    with pytest.raises(HTTPException, match="504"):
        asyncio.run(answer(signs_of_life=False))


def test_a_new_strokes_champion_calls_for_new_rallies_workers(with_rallies, tmp_path):
    workspace = copied(with_rallies, tmp_path / "workspace")
    service = ChampionService(workspace.settings, SPORTS["rallies"], SimpleNamespace(start=list), tmp_path)
    before, candidate = asyncio.run(service._look()), read_ledger(workspace.store, "strokes").candidate(1)
    append(
        workspace.store, "strokes", lambda _: LedgerEntry(action="proposed", version=2, candidate=candidate)
    )
    assert asyncio.run(service._look()) == before
    append(workspace.store, "strokes", lambda _: LedgerEntry(action="approved", version=2))
    after = asyncio.run(service._look())
    assert (before.namer.version, after.namer.version, after.version) == (1, 2, 1) and after != before
