"""Runs the stack's own MLflow commands and settings, on loopback, against real PostgreSQL and S3 servers."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
from sqlalchemy import make_url

from sidespin.approval.markdown import description
from sidespin.registry.tracking import APPROVED_BY, CHAMPION, Registry
from sidespin.services.process import LOOPBACK, Service, is_serving
from sidespin.settings import Settings
from sidespin.settings.load import read_settings
from sidespin_models.errors import InfrastructureError
from tests.servers import BUCKET, ROOT, free_port, postgres, program, s3_client, s3_server

SOURCE_IN_IMAGE = "/usr/src/sidespin"


def test_sidespin_moves_aliases_and_approvers_only_tag(stack, services, tmp_path, monkeypatch):
    passwords = services["mlflow-setup"]["environment"]
    approver = ("approver", passwords["MLFLOW_APPROVER_PASSWORD"])
    for name in ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"):
        monkeypatch.setenv(name, services["airflow-scheduler"]["environment"][name])

    with postgres() as database, s3_server(tmp_path) as s3, mlflow(stack, services, database, s3) as url:
        registry = Registry(Settings(store=str(tmp_path / "store"), registry=url), "skating")
        (tmp_path / "model/data/bundle").mkdir(parents=True)
        (tmp_path / "model/data/bundle/weights").write_text("weights")
        with registry.tracked_run("key", {"seed": 0}) as run:
            registry.create_version(run, tmp_path / "model", {"training_key": "key"})
        (tmp_path / "fetched").mkdir()
        model = registry.download_model(1, tmp_path / "fetched")
        assert (model / "data/bundle/weights").read_text() == "weights"
        longest = description("Live", ["é" * 9] * 1000)
        registry.update_page(1, registry.version_pages()[1], longest, {"mlflow.sidespin.written_from": "x"})
        registry.update_page(None, registry.model_page(), longest, {})
        assert registry.version_pages()[1].description == registry.model_page().description == longest
        registry.set_tags({"sidespin_ledger_entry": "0"})
        assert registry.tags()["sidespin_ledger_entry"] == "0"
        assert s3_client(s3).list_objects_v2(Bucket=BUCKET, Prefix="mlflow/")["KeyCount"] == 1

        # As the stack's other containers call it.
        host = {"Host": read_settings(stack / "sidespin.yaml").registry.removeprefix("http://")}

        def status(method, path, user, **fields):
            body = {"name": registry.name, "version": "1", **fields}
            address = f"{url}/api/2.0/mlflow/{path}"
            return requests.request(
                method, address, json=body, auth=user, headers=host, timeout=60
            ).status_code

        tag = {"key": APPROVED_BY, "value": "Approver 01"}
        assert status("POST", "model-versions/set-tag", None, **tag) == 401
        assert status("POST", "model-versions/set-tag", approver, **tag) == 200
        assert status("POST", "registered-models/alias", approver, alias=CHAMPION) == 403
        assert (registry.approvals(), registry.champion()) == ({1: "Approver 01"}, None)

        page = f"{url}/api/2.0/mlflow/registered-models/search"
        for name, expected in {
            "localhost:15050": 200,
            "127.0.0.1:15050": 200,
            "example.com:5050": 403,
        }.items():
            answer = requests.get(page, auth=approver, headers={"Host": name}, timeout=60)
            assert answer.status_code == expected

        registry.set_champion(1)
        registry.clear_approval(1)
        assert status("DELETE", "registered-models/alias", approver, alias=CHAMPION) == 403
        assert status("DELETE", "model-versions/delete", approver) == 403
        assert (registry.approvals(), registry.champion()) == ({}, 1)

        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "not-the-password")
        with pytest.raises(InfrastructureError, match="credentials"):
            registry.check()


@contextmanager
def mlflow(stack, services, database, s3):
    superuser, port = make_url(database.url), free_port()
    url, reach = f"http://{LOOPBACK}:{port}", {"PGHOST": LOOPBACK, "PGPORT": str(superuser.port)}
    subprocess.run(
        [
            program("psql"),
            "--set=ON_ERROR_STOP=1",
            f"--file={stack}/databases.sql",
            "postgres",
            superuser.username,
        ],
        env=services["postgres"]["environment"] | reach | {"PGPASSWORD": superuser.password},
        check=True,
    )

    def moved_here(service, changes):
        def moved(text):
            text = text.replace(SOURCE_IN_IMAGE, str(ROOT)).replace("0.0.0.0", LOOPBACK)
            return text.replace(f"{LOOPBACK}:5050", f"{LOOPBACK}:{port}").replace(
                "--port=5050", f"--port={port}"
            )

        name, *arguments = map(moved, services[service]["command"])
        variables = {key: moved(value) for key, value in services[service]["environment"].items()}
        return [Path(sys.executable).with_name(name), *arguments], os.environ | variables | changes

    command, environment = moved_here("mlflow", reach | s3.variables)
    with Service(
        "MLflow", command, environment, stack / "mlflow.log", lambda: is_serving(f"{url}/health")
    ) as server:
        server.wait_until_ready()
        command, environment = moved_here("mlflow-setup", {"MLFLOW_TRACKING_URI": url})
        # It runs at every start of the stack, and a changed password must take effect.
        subprocess.run(
            command, env=environment | {"MLFLOW_APPROVER_PASSWORD": "an-earlier-password"}, check=True
        )
        subprocess.run(command, env=environment, check=True)
        yield url
