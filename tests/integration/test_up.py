import signal
import socket
import stat

import psutil
import pytest
import requests

from sidespin.registry.tracking import Registry
from sidespin.services.up import up as start
from sidespin.sports import SPORTS
from sidespin_models.errors import InputError
from tests.integration.running import up
from tests.servers import eventually, free_port
from tests.workspaces import sidespin, tiny_workspace


def with_a_version(workspace, model):
    """A version that needs no training. Returns its run."""
    registry = Registry(workspace.settings, "skating")
    run = registry.experiment.run_of("untrained")
    model.mkdir()
    (model / "MLmodel").write_text("flavors: {}")
    registry.create_version(run, model, {})
    # The refusal begins the ledger, without which Airflow looks for no tag.
    registry.tag_approval(None, "Bo")
    workspace.promote("skating")
    return run


def test_up_serves_on_loopback_behind_a_password_and_stops_cleanly(tmp_path, monkeypatch):
    schedule = dict.fromkeys(["ingest", "retrain", "promote"]) | {"approval_seconds": 15}
    workspace = tiny_workspace(tmp_path / "my workspace", schedule=schedule)
    run = with_a_version(workspace, tmp_path / "model")
    monkeypatch.setenv("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", f"sqlite:///{tmp_path}/production.db")
    with up(workspace) as running:
        assert [dag["is_paused"] for dag in running.dags()] == [False] * 5 * len(SPORTS)
        for sport in SPORTS.keys() - {"skating"}:
            running.pause(f"sidespin_{sport}_approve")  # Each of its looks takes time.
        assert running.ask("pools/sidespin_gpu")["slots"] == 1
        assert requests.get(f"{running.serve_url}/health", timeout=60).ok
        printed = (workspace.folder / "up.log").read_text()
        assert f"{running.mlflow_url}/#/models?" in printed and running.serve_url in printed

        login = ("admin", running.password)
        model = {"name": "sidespin-skating"}
        for method, path, fields in [
            ("GET", "", {}),
            ("GET", "get-artifact", {"run_uuid": run, "path": "model/MLmodel"}),
            ("GET", "model-versions/get-artifact", model | {"version": "1", "path": "MLmodel"}),
            ("GET", "ajax-api/2.0/mlflow/registered-models/get", model),
            (
                "POST",
                "ajax-api/2.0/mlflow/registered-models/set-tag",
                model | {"key": "approved_by", "value": "Ana"},
            ),
        ]:
            sent = {"params" if method == "GET" else "json": fields}
            answers = [
                requests.request(method, f"{running.mlflow_url}/{path}", auth=auth, timeout=60, **sent)
                for auth in (None, ("admin", "password1234"), login)
            ]
            assert [answer.status_code for answer in answers] == [401, 401, 200]

        # The tag is answered although no promotion runs, and the watch goes on.
        eventually(lambda: len(running.runs("sidespin_skating_approve")) == 2, pause=2)
        assert running.runs("sidespin_skating_promote") == []
        assert "The approval by Ana" in Registry(workspace.settings, "skating").model_page().description

        assert requests.get(f"{running.airflow_url}/api/v2/dags", timeout=60).status_code == 401
        assert stat.S_IMODE((running.home / "password.json").stat().st_mode) == 0o600
        assert not any(running.password in log.read_text() for log in workspace.folder.rglob("*.log"))
        for log, chatter in [("api-server.log", "request finished"), ("dag-processor.log", "next dagrun")]:
            assert chatter not in (running.home / "services" / log).read_text()
        assert stat.S_IMODE(running.home.stat().st_mode) == 0o700
        assert running.password not in str([one.info for one in psutil.process_iter(["cmdline"])])
        ours = {process.pid for process in running.family()}
        listening = [
            one.laddr for one in psutil.net_connections() if one.pid in ours and one.status == "LISTEN"
        ]
        assert {f"http://{ip}:{port}" for ip, port in listening} == {
            running.airflow_url,
            running.mlflow_url,
            running.serve_url,
        }

        assert "already running" in sidespin(workspace, "up", status=2).stderr
        assert running.stop(signal.SIGINT) == []
        assert running.process.returncode == 0
    assert not (tmp_path / "production.db").exists()


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"Port {port} is in use. Choose another with --mlflow-port"):
            start(tiny_workspace(tmp_path), free_port(), port, free_port())
