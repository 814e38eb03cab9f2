import signal
import socket
import stat

import psutil
import pytest
import requests

from sidespin.services.up import up as start
from sidespin_models.errors import InputError
from tests.integration.running import up
from tests.servers import free_port
from tests.workspaces import sidespin, tiny_workspace


def test_up_serves_on_loopback_behind_a_password_and_stops_cleanly(tmp_path, monkeypatch):
    workspace = tiny_workspace(
        tmp_path / "my workspace", schedule=dict.fromkeys(["ingest", "retrain", "promote"])
    )
    monkeypatch.setenv("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", f"sqlite:///{tmp_path}/production.db")
    with up(workspace) as running:
        assert [dag["is_paused"] for dag in running.dags()] == [False] * 6
        assert running.ask("pools/sidespin_gpu")["slots"] == 1
        assert "MLflow" in requests.get(running.mlflow_url, timeout=60).text

        assert requests.get(f"{running.airflow_url}/api/v2/dags", timeout=60).status_code == 401
        assert stat.S_IMODE((running.home / "password.json").stat().st_mode) == 0o600
        assert not any(running.password in log.read_text() for log in workspace.folder.rglob("*.log"))
        ours = {process.pid for process in running.family()}
        listening = [
            one.laddr for one in psutil.net_connections() if one.pid in ours and one.status == "LISTEN"
        ]
        assert {f"http://{ip}:{port}" for ip, port in listening} == {running.airflow_url, running.mlflow_url}

        assert "already running" in sidespin(workspace, "up", status=2).stderr
        assert running.stop(signal.SIGINT) == []
        assert running.process.returncode == 0
    assert not (tmp_path / "production.db").exists()


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"Port {port} is in use. Choose another with --mlflow-port"):
            start(tiny_workspace(tmp_path), free_port(), port)
