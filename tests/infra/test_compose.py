import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from cryptography.fernet import Fernet

from sidespin.settings.load import read_settings
from tests.infra.stack import compose_config


def secrets_of(stack):
    return dict(line.split("=", 1) for line in (stack / ".env").read_text().splitlines())


def test_the_stack_is_refused_if_any_secret_is_empty_or_missing(stack):
    secrets = secrets_of(stack)
    for empty in secrets:
        (stack / ".env").write_text(
            "".join(f"{name}={value}\n" for name, value in (secrets | {empty: ""}).items())
        )
        refusal = compose_config(stack)
        assert refusal.returncode != 0
        assert f"{empty} is missing a value: run new_secrets.py" in refusal.stderr
    (stack / ".env").unlink()
    assert compose_config(stack).returncode != 0


def test_every_password_is_a_generated_one_and_stays_out_of_commands(stack, services):
    secrets = set(secrets_of(stack).values())
    given = {
        value
        for service in services.values()
        for name, value in service.get("environment", {}).items()
        if re.search("PASSWORD|SECRET|TOKEN|KEY$", name) and name not in ("HF_TOKEN", "WEED_GRPC_S3_KEY")
    }
    assert given == secrets
    commands = json.dumps([service.get("command") for service in services.values()])
    assert not any(secret in commands for secret in secrets)


def test_secrets_are_private_distinct_and_never_replaced(stack):
    secrets = secrets_of(stack)
    assert len(set(secrets.values())) == len(secrets)
    assert (stack / ".env").stat().st_mode & 0o077 == 0
    Fernet(secrets["AIRFLOW_FERNET_KEY"])

    # As an earlier release wrote it, and an editor saved it.
    del secrets["RAY_AUTH_TOKEN"]
    (stack / ".env").write_text("\n".join(f"{name}={value}" for name, value in secrets.items()))
    subprocess.run([sys.executable, stack / "new_secrets.py"], check=True)
    renewed = secrets_of(stack)
    assert renewed.pop("RAY_AUTH_TOKEN")
    assert renewed == secrets


def test_ports_are_published_on_loopback_only(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }


def test_mounted_files_exist_and_what_is_waited_for_can_become_healthy(services):
    for service in services.values():
        for volume in service.get("volumes", []):
            assert volume["type"] == "volume" or Path(volume["source"]).is_file()
        for name, need in service.get("depends_on", {}).items():
            assert (need["condition"] == "service_healthy") == ("healthcheck" in services[name])


def test_the_workspace_names_the_stacks_own_services(stack, services):
    settings, steps = read_settings(stack / "sidespin.yaml"), services["airflow-scheduler"]["environment"]
    for url in (
        settings.registry,
        settings.ray,
        steps["AWS_ENDPOINT_URL"],
        steps["AIRFLOW__CORE__EXECUTION_API_SERVER_URL"],
    ):
        address = urlsplit(url)
        assert address.port in [port["target"] for port in services[address.hostname]["ports"]]


def test_serve_can_be_scaled_and_holds_no_key_to_mlflow_or_ray(services):
    serve = services["serve"]
    assert not {"ports", "container_name"} & serve.keys()
    assert serve["environment"]["SIDESPIN_TOKEN"]
    assert not [name for name in serve["environment"] if name.startswith(("MLFLOW", "RAY"))]


def test_the_override_gives_the_worker_gpus_with_their_decoder(stack):
    worker = json.loads(compose_config(stack, "compose.gpu.yaml").stdout)["services"]["ray-worker"]
    (device,) = worker["deploy"]["resources"]["reservations"]["devices"]
    assert {"gpu", "compute", "video"} <= set(device["capabilities"])


def test_whatever_sends_a_notice_is_given_the_webhook(stack):
    with (stack / ".env").open("a") as secrets:
        secrets.write("SIDESPIN_WEBHOOK=https://chat.example.com/hook\n")
    services = json.loads(compose_config(stack).stdout)["services"]
    for name in ("airflow-dags", "airflow-scheduler", "ray-head", "sidespin"):
        assert services[name]["environment"]["SIDESPIN_WEBHOOK"] == "https://chat.example.com/hook"
