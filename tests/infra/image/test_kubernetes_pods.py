"""The manifests' pods run, each in a container. The Compose stack lends them a database and a bucket."""

import secrets

import pytest
import yaml

from tests.infra.image.calls import Caller
from tests.infra.image.containers import HOME, Container
from tests.infra.stack import kustomized


@pytest.fixture(scope="module")
def objects():
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(kustomized())}


@pytest.fixture(scope="module")
def user_secrets(compose):
    """The Secrets that docs/cluster.md has the user make."""
    lent = compose.services["mlflow"]["environment"]
    s3 = {name: value for name, value in lent.items() if name.startswith("AWS_")}
    database = {name: value for name, value in lent.items() if name.startswith("PG")}
    random = ("MLFLOW_AUTH_ADMIN_PASSWORD", "MLFLOW_APPROVER_PASSWORD", "MLFLOW_FLASK_SERVER_SECRET_KEY")
    mlflow = {name: secrets.token_hex(32) for name in random} | {
        "MLFLOW_ARTIFACTS_DESTINATION": "s3://sidespin/mlflow"
    }
    return {
        "mlflow": s3 | database | mlflow,
        "serve": s3 | {"SIDESPIN_TOKEN": secrets.token_hex(32)},
        "sidespin": s3
        | {"MLFLOW_TRACKING_USERNAME": "sidespin", "MLFLOW_TRACKING_PASSWORD": secrets.token_hex(32)},
    }


@pytest.fixture
def start(compose, objects, user_secrets, cache):
    """Starts a Deployment's pod and passes its probes, or runs a Job's to its end."""

    def start(kind, name):
        pod = objects[kind, name]["spec"]["template"]["spec"]
        [spec] = pod["containers"]
        host = compose.network.join(f"{name}.sidespin.svc.cluster.local")
        volumes = [f"{cache}/huggingface:{HOME}/.cache/huggingface"]
        for mount in spec.get("volumeMounts", []):
            [volume] = [each for each in pod["volumes"] if each["name"] == mount["name"]]
            folder = host.folder / volume["name"]
            folder.mkdir()
            for file, text in objects["ConfigMap", volume["configMap"]["name"]]["data"].items():
                (folder / file).write_text(text.replace("s3://bucket/", "s3://sidespin/"))
            volumes.append(f"{folder}:{mount['mountPath']}:ro")
        container = Container(variables_of(spec, user_secrets), volumes, ["--cap-drop=all"], host)
        compose.network.enter_context(container)
        if kind == "Job":
            container.run(*spec["command"])
            return container

        ports = {port["name"]: port["containerPort"] for port in spec["ports"]}
        probes = {key: probe["httpGet"] for key, probe in spec.items() if key.endswith("Probe")}
        checks = {
            key: ["wget", "-qO-", f"{host.address}:{ports[get['port']]}{get['path']}"]
            for key, get in probes.items()
        }
        container.start(spec["command"], checks.pop("startupProbe"))
        for check in checks.values():
            container.run(*check)
        return container

    return start


def variables_of(container, user_secrets):
    variables = {}
    for source in container.get("envFrom", []):
        variables |= user_secrets[source["secretRef"]["name"]]
    for variable in container.get("env", []):
        if secret := variable.get("valueFrom", {}).get("secretKeyRef"):
            variables[variable["name"]] = user_secrets[secret["name"]][secret["key"]]
        else:
            variables[variable["name"]] = variable["value"]
    return variables


def test_these_tests_know_every_kind_of_pod(objects):
    assert {key for key, item in objects.items() if "template" in item.get("spec", {})} == {
        ("Deployment", "mlflow"),
        ("Deployment", "serve"),
        ("Job", "mlflow-accounts"),
    }


def test_mlflow_passes_its_probes_and_gets_its_accounts(compose, start, user_secrets):
    compose.up("postgres")
    start("Deployment", "mlflow")
    job = start("Job", "mlflow-accounts")
    job.variables |= user_secrets["sidespin"]
    assert "Default" in job.run("mlflow", "experiments", "search")


def test_serve_passes_its_probes_answers_and_drains(compose, start, objects, user_secrets, released):
    pod = start("Deployment", "serve")
    caller = Caller(compose.network.join("caller"), user_secrets["serve"]["SIDESPIN_TOKEN"], released)
    caller.check_answers(pod)
    [spec] = objects["Deployment", "serve"]["spec"]["template"]["spec"]["containers"]
    pod.run(*spec["lifecycle"]["preStop"]["exec"]["command"])
    caller.check_that_it_drains(pod)


def test_a_login_shell_finds_what_kuberay_runs(objects):
    """The operator writes the commands of Ray's pods, so the manifests have none."""
    with Container() as container:
        version = container.run("bash", "-lc", "wget --version >/dev/null && ray --version")
    assert version.split()[-1] == objects["RayCluster", "sidespin"]["spec"]["rayVersion"]
