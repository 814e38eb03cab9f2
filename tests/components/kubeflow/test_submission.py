"""`submit` through kfp's real client, against a stand-in for the part of Kubeflow's API that it calls."""

import json
import socket
import ssl
import subprocess
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from sidespin.kubeflow.submission import TOKEN, submit
from sidespin.settings import Settings
from sidespin.workspace import Workspace
from sidespin_models.errors import InfrastructureError, InputError
from tests.servers import free_port, program
from tests.workspaces import sidespin

SHARED = Settings(store="s3://bucket/store", inbox="s3://bucket/inbox", registry="http://127.0.0.1:9")
IDS = {"experiments": "experiment_id", "runs": "run_id", "recurringruns": "recurring_run_id"}


class Kubeflow(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Api)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.held = {kind: {} for kind in IDS}
        self.tls = None
        self.tokens = set()
        self.runs_deleted_with_their_schedule = False
        self.answer_instead = lambda method, kind: None

    def get_request(self):
        connection, address = super().get_request()
        return self.tls.wrap_socket(connection, server_side=True) if self.tls else connection, address

    def all(self, kind):
        return list(self.held[kind].values())


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        kind, _, name = url.path.removeprefix("/apis/v2beta1/").partition("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.tokens.add(self.headers["Authorization"])
        status, text = self.server.answer_instead(self.command, kind) or (
            200,
            json.dumps(self.serve(kind, name, parse_qs(url.query), body)),
        )
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    do_POST = do_DELETE = do_GET

    def serve(self, kind, name, query, body):
        if kind == "healthz":
            return {"multi_user": False}
        if self.command == "DELETE":
            del self.server.held[kind][name]
            self.server.runs_deleted_with_their_schedule |= query.get("propagation_policy") != ["ORPHAN"]
            return {}
        if self.command == "POST":
            name = uuid.uuid4().hex
            return self.server.held[kind].setdefault(name, json.loads(body) | {IDS[kind]: name})
        if kind == "experiments":
            wanted = json.loads(query["filter"][0])["predicates"][0]["stringValue"]
            return {"experiments": [item for item in self.server.all(kind) if item["display_name"] == wanted]}
        found = [item for item in self.server.all(kind) if [item["experiment_id"]] == query["experiment_id"]]
        return {"recurringRuns": found} if found else {}

    def log_message(self, *message):
        pass


@pytest.fixture
def kubeflow(monkeypatch, tmp_path):
    monkeypatch.delenv(TOKEN, raising=False)
    monkeypatch.setattr("kfp.Client._LOCAL_KFP_CONTEXT", str(tmp_path / "no-context.json"))
    with Kubeflow() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_run_carries_its_overrides_and_is_sized_by_them(kubeflow, monkeypatch, capsys):
    monkeypatch.setenv(TOKEN, "a-\r\ntoken\n")  # As pasted from a terminal that wrapped it.
    overrides = ["seed=3", "compute.device=cuda", "compute.workers=2"]
    message = submit(SHARED, "skating", kubeflow.url + "/", "image:1", "team", overrides)

    (run,), (experiment,) = kubeflow.all("runs"), kubeflow.all("experiments")
    assert message.endswith(f"{kubeflow.url}/#/runs/details/{run['run_id']}")
    assert (run["experiment_id"], experiment["namespace"]) == (experiment["experiment_id"], "team")
    assert run["runtime_config"]["parameters"] == {"overrides": overrides}
    pods = run["pipeline_spec"]["pipeline_spec"]["deploymentSpec"]["executors"]
    assert pods["exec-train"]["container"]["resources"]["accelerator"]["resourceCount"] == "2"
    assert "kubernetes" in run["pipeline_spec"]["platform_spec"]["platforms"]
    assert kubeflow.tokens == {"Bearer a-token"}
    assert "a-token" not in json.dumps(run)
    assert capsys.readouterr().out == ""


def test_a_schedule_replaces_only_its_own_earlier_one(kubeflow):
    staging = SHARED.model_copy(update={"store": "s3://bucket/staging"})
    assert "earlier" not in submit(SHARED, "skating", kubeflow.url, "image:1", cron="0 1 * * *")
    submit(SHARED, "strokes", kubeflow.url, "image:1", cron="0 2 * * *")
    submit(staging, "skating", kubeflow.url, "image:1", cron="0 3 * * *")
    submit(SHARED, "skating", kubeflow.url, "image:1", cron="*/5 * * * *", promotion=True)
    assert "earlier" in submit(SHARED, "skating", kubeflow.url, "image:2", cron="30 4 * * 1")

    runs = kubeflow.all("recurringruns")
    assert [(run["display_name"], run["trigger"]["cron_schedule"]["cron"]) for run in runs] == [
        ("sidespin-strokes-retrain", "0 0 2 * * *"),
        ("sidespin-skating-retrain", "0 0 3 * * *"),
        ("sidespin-skating-promote", "0 */5 * * * *"),
        ("sidespin-skating-retrain", "0 30 4 * * 1"),
    ]
    assert all(run["no_catchup"] and run["max_concurrency"] == 1 for run in runs)
    assert not kubeflow.all("runs")
    assert not kubeflow.runs_deleted_with_their_schedule


def test_the_command_line_schedules_and_compiles(kubeflow, tmp_path, monkeypatch):
    folder = Workspace.create(tmp_path / "workspace").folder
    (folder / "sidespin.yaml").write_text(SHARED.model_dump_json(include={"store", "inbox", "registry"}))
    workspace, target = Workspace.open(folder), ("--host", kubeflow.url, "--image", "image:1")
    monkeypatch.setenv("HOME", str(tmp_path))  # Away from the user's own kfp context.

    said = sidespin(
        workspace, "kubeflow", "submit", "strokes", *target, "--cron=0 * * * *", "--promotion", fresh=True
    )
    (run,) = kubeflow.all("recurringruns")
    assert run["display_name"] == "sidespin-strokes-promote"
    assert run["recurring_run_id"] in said.stdout

    said = sidespin(workspace, "kubeflow", "compile", tmp_path / "out", fresh=True)
    assert sorted(said.stdout.splitlines()) == sorted(map(str, (tmp_path / "out").iterdir())) != []


def test_a_refused_schedule_leaves_the_earlier_one(kubeflow):
    submit(SHARED, "skating", kubeflow.url, "image:1", cron="0 3 * * *")
    before = kubeflow.all("recurringruns")
    kubeflow.answer_instead = lambda method, kind: (400, "bad hour") if method == "POST" else None
    with pytest.raises(InputError, match="bad hour"):
        submit(SHARED, "skating", kubeflow.url, "image:1", cron="0 99 * * *")
    assert kubeflow.all("recurringruns") == before


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"settings": SHARED.model_copy(update={"store": "/store"})}, "set store to s3://"),
        ({"settings": SHARED.model_copy(update={"inbox": "/inbox"})}, "set inbox to s3://"),
        (
            {"settings": SHARED.model_copy(update={"registry": "/registry"})},
            "set registry to an MLflow server",
        ),
        ({"sport": "curling"}, "Choose from"),
        ({"host": "127.0.0.1:9"}, "must be the URL"),
        ({"host": "http://me:secret@127.0.0.1:9"}, "must not hold credentials"),
        ({"overrides": ["sead=1"]}, "Did you mean skating.seed"),
        ({"overrides": ["seed=1"], "promotion": True}, "no overrides"),
        ({"cron": "0 0 3 * * *"}, "five fields"),
        ({"cron": ""}, "five fields"),
    ],
)
def test_a_wrong_request_is_refused_before_any_call(kubeflow, changes, remedy):
    with pytest.raises(InputError, match=remedy):
        submit(**{"settings": SHARED, "sport": "skating", "host": kubeflow.url, "image": "image:1"} | changes)
    assert not kubeflow.tokens


@pytest.mark.parametrize(
    ("answer", "fault", "remedy"),
    [
        ((401, "no identity"), InputError, TOKEN),
        ((404, "no such page"), InputError, "/pipeline"),
        ((200, "<html>Sign in</html>"), InputError, "web page"),
        ((503, "database is down"), InfrastructureError, "database is down"),
    ],
)
def test_the_servers_refusals_are_explained(kubeflow, answer, fault, remedy):
    kubeflow.answer_instead = lambda method, kind: answer
    with pytest.raises(fault, match=remedy):
        submit(SHARED, "skating", kubeflow.url, "image:1")


def test_a_server_that_is_down_is_explained():
    with pytest.raises(InfrastructureError, match="does not answer"):
        submit(SHARED, "skating", f"http://127.0.0.1:{free_port()}", "image:1")


def test_a_server_that_never_answers_is_given_up(monkeypatch, tmp_path):
    monkeypatch.setattr("kfp.Client._LOCAL_KFP_CONTEXT", str(tmp_path / "no-context.json"))
    monkeypatch.setattr("sidespin.kubeflow.submission._TIMEOUT_SECONDS", (5, 0.05))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for namespace in (None, "team"):  # Without one, kfp's constructor makes a call.
            with pytest.raises(InfrastructureError, match="timed out"):
                submit(SHARED, "skating", f"http://127.0.0.1:{silent.getsockname()[1]}", "image:1", namespace)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """A private authority, and a certificate that it has signed for 127.0.0.1."""
    folder = tmp_path_factory.mktemp("certificates")
    new = [program("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes"]
    signed = "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false"
    for name, options in (("ca", "-addext keyUsage=keyCertSign"), ("server", signed)):
        files = f"-subj /CN={name} -keyout {name}.key -out {name}.crt"
        subprocess.run([*new, *files.split(), *options.split()], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_private_authority_is_trusted_only_when_it_is_named(kubeflow, certificates, monkeypatch, variable):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / "server.crt", certificates / "server.key")
    kubeflow.tls, url = context, kubeflow.url.replace("http:", "https:")
    monkeypatch.setenv(TOKEN, "a-token")
    for name in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match=r"not trusted.*REQUESTS_CA_BUNDLE"):
        submit(SHARED, "skating", url, "image:1")
    for wrong in ("absent.crt", "ca.key"):
        monkeypatch.setenv(variable, str(certificates / wrong))
        with pytest.raises(InputError, match=f"{variable} is .*{wrong}"):
            submit(SHARED, "skating", url, "image:1")
    assert not kubeflow.tokens

    monkeypatch.setenv(variable, str(certificates / "ca.crt"))
    submit(SHARED, "skating", url, "image:1", promotion=True)
    assert len(kubeflow.all("runs")) == 1
