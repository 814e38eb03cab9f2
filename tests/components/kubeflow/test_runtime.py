"""The components' own part in a pod: the Secret, retries and the failure notice."""

import json
import os
import time
from types import SimpleNamespace
from unittest.mock import DEFAULT, patch

import pytest
import requests

from sidespin.kubeflow import components, runtime
from sidespin.kubeflow.completion import Completion
from sidespin.storage import open_store
from sidespin_models.errors import InfrastructureError, InputError
from tests.servers import free_port


@pytest.fixture(autouse=True)
def secret(tmp_path, monkeypatch):
    """The folder that Kubernetes fills with the Secret's keys."""
    folder = tmp_path / "secret"
    (folder / "..data").mkdir(parents=True)
    monkeypatch.setattr(runtime, "SECRET_FOLDER", folder)
    monkeypatch.setattr(runtime, "PAUSE_SECONDS", 0)
    with patch.dict(os.environ):
        yield folder


@pytest.fixture
def settings(tmp_path):
    return json.dumps({"store": str(tmp_path / "store")})


def exit_task(settings, run_id, state):
    components.report_failure(settings, "nightly", run_id, SimpleNamespace(state=state))


def test_every_key_of_the_secret_becomes_a_variable(secret):
    keys = {"AWS_SESSION_TOKEN": "a=\n", "HF_ENDPOINT": "b", "no_proxy": "c", "auth_token": "d"}
    for name, value in keys.items():
        (secret / name).write_text(value)
    (secret / "ca.der").write_bytes(b"\x82\x00")
    before = dict(os.environ)
    runtime.export_secret()
    wanted = {"AWS_SESSION_TOKEN": "a=", "HF_ENDPOINT": "b", "no_proxy": "c", "RAY_AUTH_TOKEN": "d"}
    assert dict(os.environ) == before | wanted


def test_a_retry_signs_with_the_renewed_keys(secret):
    keys = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key", "AWS_SESSION_TOKEN": "old"}
    for name, value in (keys | {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}).items():
        (secret / name).write_text(value)

    def sign():
        client = open_store("s3://bucket/store").client
        url = client.generate_presigned_url("get_object", {"Bucket": "bucket", "Key": "key"})
        if "token=old" in url.lower():
            (secret / "AWS_SESSION_TOKEN").write_text("new")
            raise InfrastructureError("The token has expired.")
        return url.lower()

    assert "token=new" in runtime.retried(sign)


@pytest.mark.parametrize(
    ("fault", "tries"), [(InfrastructureError, 3), (RuntimeError, 3), (InputError, 1), (KeyboardInterrupt, 1)]
)
def test_a_pod_retries_its_task_whatever_the_backends_policy(fault, tries):
    with patch("sidespin.approval.decisions.promote", side_effect=fault) as promote, pytest.raises(fault):
        components.promote("{}", "skating")
    assert promote.call_count == tries


def test_a_run_whose_pod_was_killed_sends_a_notice(settings, webhook):
    components.finish(settings, "yesterday")
    exit_task(settings, "tonight", "RUNNING")
    assert webhook == ["sidespin: The Kubeflow pipeline nightly failed or was stopped, in the run tonight."]


@pytest.mark.parametrize("state", ["COMPLETE", "RUNNING", "FAILED"])
def test_a_run_that_reached_its_end_sends_none_even_from_a_repeated_exit_task(settings, webhook, state):
    components.finish(settings, "tonight")
    components.finish(settings, "beside it")
    for _ in range(2):
        exit_task(settings, "tonight", state)
    assert webhook == []


def test_a_store_that_is_down_does_not_silence_the_notice(secret, webhook, monkeypatch):
    (secret / "SIDESPIN_WEBHOOK").write_text(os.environ.pop("SIDESPIN_WEBHOOK"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    for name in ("AWS_MAX_ATTEMPTS", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "1")
    # It must not fail, or Kubeflow would start it again, and the notice would come three times.
    exit_task('{"store": "s3://bucket/store"}', "tonight", "RUNNING")
    (notice,) = webhook
    assert "cannot read its store, in the run tonight" in notice


def test_a_notice_outlasts_a_webhook_that_is_down(settings, webhook):
    with patch("requests.post", side_effect=requests.ConnectionError), pytest.raises(InfrastructureError):
        exit_task(settings, "tonight", "RUNNING")
    with patch("requests.post", side_effect=[requests.ConnectionError, DEFAULT], wraps=requests.post):
        exit_task(settings, "tonight", "RUNNING")
    assert len(webhook) == 1


def test_old_completions_are_cleared_away(settings, tmp_path, monkeypatch):
    components.finish(settings, "last month")
    later = time.time() + 30 * 24 * 3600
    monkeypatch.setattr("sidespin.kubeflow.completion.time", SimpleNamespace(time=lambda: later))
    components.finish(settings, "tonight")
    assert len(Completion.names(open_store(str(tmp_path / "store")))) == 1
