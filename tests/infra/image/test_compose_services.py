"""Every service of compose.yaml runs, in a container of its own. What a test has started stays up."""

import json

from tests.infra.image.calls import Caller
from tests.infra.image.containers import output_of
from tests.servers import eventually


def test_the_s3_server_keeps_its_inner_servers_to_itself(compose):
    [s3] = compose.up("s3")
    addresses = [line.split()[3] for line in output_of(*s3.host.command("ss", "-Hltn")).splitlines()]
    ports = {address.rpartition(":")[2] for address in addresses if not address.startswith("127.")}
    assert ports == {"9000", "19000"}  # On the second, for gRPC, no handshake succeeds.


def test_replicas_share_one_port_and_one_can_leave_unnoticed(compose, released):
    token = compose.services["serve"]["environment"]["SIDESPIN_TOKEN"]
    caller = Caller(compose.network.join("caller"), token, released)
    [proxy] = compose.up("serve-proxy")
    caller.check_answers(proxy)

    _, second = compose.up("serve", scale=2)

    def reaches_the_second():
        caller.check_answer(proxy, "skating")
        return 'status="200"' in caller.metrics(second)

    eventually(reaches_the_second, seconds=60)
    caller.check_that_it_drains(second)
    for _ in range(2):
        caller.check_answers(proxy)


def test_a_moved_store_trains_on_the_ray_worker_and_registers_in_mlflow(compose):
    compose.up("mlflow-setup")
    compose.up("ray-worker")
    compose.run("sidespin", "republish", "skating")
    findings = json.loads(compose.run("sidespin", "doctor", "--json"))
    assert {finding["name"]: finding["detail"] for finding in findings if finding["state"] != "ok"} == {}
    run = json.loads(compose.run("sidespin", "run", "skating", "--set=model.training.epochs=3", "--json"))
    assert run["version"] == 3


def test_every_service_becomes_healthy_or_succeeds_and_airflow_finds_the_dags(compose):
    for name, service in compose.services.items():
        if "profiles" not in service:
            compose.up(name)
    [scheduler] = compose.up("airflow-scheduler")
    eventually(
        lambda: "sidespin_skating_retrain" in scheduler.run("airflow", "dags", "list", "--output=plain"),
        pause=10,
    )
