"""Sends a pipeline to Kubeflow, to run once or on a schedule."""

import io
import os
import ssl
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import kfp
from kfp_server_api import ApiException
from kfp_server_api.rest import RESTClientObject
from urllib3.exceptions import HTTPError, SSLError

from sidespin.hashing import digest
from sidespin.kubeflow import pipelines
from sidespin.settings import Settings
from sidespin.settings.load import with_overrides
from sidespin.sports import sport_named
from sidespin_models.errors import InfrastructureError, InputError

TOKEN = "SIDESPIN_KUBEFLOW_TOKEN"

_TIMEOUT_SECONDS = (10, 60)
"""To connect, and to be answered."""
_CHECK_HOST = "Check --host, which ends in /pipeline behind Kubeflow's gateway"


def submit(
    settings: Settings,
    sport: str,
    host: str,
    image: str,
    namespace: str | None = None,
    overrides: Sequence[str] = (),
    cron: str | None = None,
    promotion: bool = False,
) -> str:
    """Start a run, or with `cron` schedule one in place of any earlier. Returns a sentence with its URL."""
    sport, host = sport_named(sport).name, _checked(host)
    if problem := pipelines.unshared(settings):
        raise InputError(problem)
    if promotion and overrides:
        raise InputError("A promotion trains nothing, so it takes no overrides. Leave out --set.")
    schedule = None if cron is None else _with_seconds(cron)
    # The run applies the overrides itself, which marks it as an experiment. Here they only size the pods.
    sized = settings.model_copy(update={"compute": with_overrides(settings, sport, overrides).compute})
    pipeline = (pipelines.promotion if promotion else pipelines.retraining)(sized, sport, image)

    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch, _client(host, namespace) as client:
        # An experiment for each store, so that one workspace never replaces another's schedule.
        experiment = client.create_experiment(f"sidespin-{digest(settings.store)[:8]}", settings.store)
        if not experiment.experiment_id:
            raise InputError(f"{host} sent a web page, perhaps to sign in. {_CHECK_HOST}, and set {TOKEN}.")
        request = {
            "experiment_id": experiment.experiment_id,
            "job_name": pipeline.name,
            "pipeline_package_path": str(pipelines.write(pipeline, Path(scratch))),
            "params": {"overrides": list(overrides)} if overrides else {},
        }
        if schedule is None:
            return f"Started {pipeline.name}: {host}/#/runs/details/{client.run_pipeline(**request).run_id}"

        listed = client.list_recurring_runs(experiment_id=experiment.experiment_id, page_size=100)
        earlier = [run for run in listed.recurring_runs or [] if run.display_name == pipeline.name]
        # Made before the earlier one goes, so that a refusal leaves the schedule as it was.
        created = client.create_recurring_run(**request, cron_expression=schedule, no_catchup=True)
        for run in earlier:
            client.delete_schedule(run.recurring_run_id)
    page = f"{host}/#/recurringrun/details/{created.recurring_run_id}"
    return (
        f"Scheduled {pipeline.name} for {cron}{', in place of its earlier schedule' * bool(earlier)}: {page}"
    )


def _checked(host: str) -> str:
    """Given no URL, kfp's client would turn to whichever cluster kubectl last used."""
    url = urlsplit(host)
    if url.scheme not in ("http", "https") or not url.netloc:
        raise InputError("--host must be the URL of Kubeflow Pipelines, such as http://localhost:8080.")
    if "@" in url.netloc:
        raise InputError(f"--host must not hold credentials. Give a token in {TOKEN}.")
    return host.rstrip("/")


def _with_seconds(cron: str) -> str:
    """Kubeflow's first field is the second: it would run `0 3 * * *` every hour."""
    fields = cron.split()
    if len(fields) != 5:
        raise InputError(f'The schedule {cron!r} needs the five fields of cron, such as "0 3 * * *".')
    return " ".join(["0", *fields])


class _TimedRequests(RESTClientObject):
    def request(self, *arguments: Any, **options: Any) -> Any:
        """kfp would wait for ever."""
        return super().request(*arguments, **options | {"_request_timeout": _TIMEOUT_SECONDS})


class _Client(kfp.Client):
    def __init__(self, host: str, **options: Any) -> None:
        super().__init__(host, **options)
        self._run_api.api_client.rest_client = _TimedRequests(self._existing_config)  # All its APIs share it.

    def get_kfp_healthz(self) -> Any:
        """Asks once. kfp would answer a wrong URL or token with five tracebacks in 25 seconds."""
        return self._healthz_api.healthz_service_get_healthz(_request_timeout=_TIMEOUT_SECONDS)

    def delete_schedule(self, recurring_run_id: str) -> None:
        """kfp's own method would also delete the run that the schedule has under way."""
        self._recurring_run_api.recurring_run_service_delete_recurring_run(
            recurring_run_id, propagation_policy="ORPHAN"
        )


def _certificates() -> str | None:
    """The file of the authorities to trust. kfp would look neither at the variables nor at the system's."""
    for name in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
        if path := os.environ.get(name):
            try:
                ssl.create_default_context(cafile=path)
            except OSError as error:
                raise InputError(
                    f"{name} is {path}: {error.strerror}. Name a PEM file of certificates."
                ) from None
            return path
    return ssl.get_default_verify_paths().cafile


@contextmanager
def _client(host: str, namespace: str | None) -> Iterator[Any]:
    """kfp's client, without its printing and with its faults explained."""
    token = "".join(os.environ.get(TOKEN, "").split())  # The error about a line break in it would show it.
    options = {"existing_token": token, "ssl_ca_cert": _certificates()}
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield _Client(host, **options, **({"namespace": namespace} if namespace else {}))
    except ApiException as error:
        answer = f"Kubeflow at {host} answered {error.status}: {str(error.body or error.reason)[:300]}"
        if error.status in (401, 403):
            raise InputError(f"{answer}\nSet {TOKEN}, and name your own --namespace.") from None
        if error.status == 404:
            raise InputError(f"{answer}\n{_CHECK_HOST}.") from None
        raise (InputError if error.status == 400 else InfrastructureError)(answer) from None
    except HTTPError as error:
        reason = getattr(error, "reason", error)
        if isinstance(reason, SSLError) and isinstance(reason.args[0], ssl.SSLCertVerificationError):
            raise InputError(
                f"The certificate of {host} is not trusted: {reason.args[0].verify_message}. If a private "
                "authority signed it, set REQUESTS_CA_BUNDLE to a PEM file with the authority's certificate."
            ) from None
        raise InfrastructureError(f"Kubeflow at {host} does not answer: {error}. {_CHECK_HOST}.") from None
