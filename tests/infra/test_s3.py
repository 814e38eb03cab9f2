"""The stack's S3 server, with the stack's own flags and settings."""

import subprocess
import sys

import grpc
import psutil
import pytest
import requests

from sidespin.services.process import LOOPBACK
from tests.servers import BUCKET, program, s3_client, s3_server


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


def test_the_tests_run_the_release_that_the_stack_names(services):
    release = services["s3"]["image"].rpartition(":")[2]
    assert release in subprocess.check_output([program("weed"), "version"], text=True).split()


def test_nothing_is_open_without_the_password(s3):
    s3_client(s3).put_object(Bucket=BUCKET, Key="weights", Body=b"")
    for method in ("GET", "PUT", "DELETE"):
        assert requests.request(method, f"{s3.url}/{BUCKET}/weights", timeout=60).status_code == 403

    sockets = psutil.Process(s3.service.process.pid).net_connections()
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {LOOPBACK}

    flags = dict(flag.split("=") for flag in s3.service.command if "=" in flag)

    def state_of(part):
        with grpc.insecure_channel(f"{LOOPBACK}:{flags[f'-{part}.port.grpc']}") as channel:
            with pytest.raises(grpc.RpcError) as refusal:
                channel.unary_unary("/no.Such/Method")(b"", timeout=60)
            return refusal.value.code()

    assert state_of("filer") == grpc.StatusCode.UNIMPLEMENTED  # It would have listened.
    assert state_of("s3") == grpc.StatusCode.UNAVAILABLE


def test_the_bucket_is_made_at_the_first_start_and_kept_at_later_ones(s3, services):
    *_, script = services["s3-setup"]["command"]
    command = [sys.executable, "-c", script.replace(f'"{BUCKET}"', '"another"')]
    client = s3_client(s3)
    subprocess.run(command, env=s3.variables, check=True)
    assert client.list_objects_v2(Bucket="another")["KeyCount"] == 0
    client.put_object(Bucket="another", Key="kept", Body=b"")
    subprocess.run(command, env=s3.variables, check=True)
    assert client.list_objects_v2(Bucket="another")["KeyCount"] == 1
