"""What runs in the pods. kfp ships each function's source alone, so each imports what it needs.

Settings and run states travel as JSON text: as structures, Kubeflow would turn their integers into floats.
"""

from kfp.dsl import HTML, Metrics, Output, PipelineTaskFinalStatus


def ingest(settings: str, sport: str) -> str:
    """Take in the inbox's new and changed competitions."""
    from sidespin.kubeflow.runtime import export_secret, retried

    export_secret()
    from sidespin.settings import Settings
    from sidespin.steps.ingest import ingest, look

    parsed = Settings.model_validate_json(settings)
    return retried(lambda: ingest(parsed, sport, look(parsed, sport))).model_dump_json()


def pin(settings: str, sport: str, overrides: list[str], data_version: int) -> str:
    """Pin data version, settings and champion."""
    from sidespin.kubeflow.runtime import export_secret, retried

    export_secret()
    from sidespin.settings import Settings
    from sidespin.steps.pin import pin

    parsed = Settings.model_validate_json(settings)
    return retried(lambda: pin(parsed, sport, overrides, int(data_version) or None)).model_dump_json()


def step(name: str, settings: str, state: str) -> str:
    """Run one of sidespin.steps.STEPS."""
    from sidespin.kubeflow.runtime import export_secret, retried

    export_secret()
    from sidespin.orchestration.runner import run_step
    from sidespin.runs.state import RunState
    from sidespin.settings import Settings

    parsed, before = Settings.model_validate_json(settings), RunState.model_validate_json(state)
    return retried(lambda: run_step(name, parsed, before)).model_dump_json()


def has_work(state: str) -> bool:
    """Whether the run goes on."""
    # A component of its own, because kfp.local can test only a task's single output in a condition.
    from sidespin.runs.state import RunState

    return RunState.model_validate_json(state).outcome is None


def publish(settings: str, state: str, metrics: Output[Metrics], report: Output[HTML]) -> None:
    """Show the version's metrics and report in Kubeflow."""
    import html
    from pathlib import Path

    from sidespin.kubeflow.runtime import retried
    from sidespin.registry.ledger import read_ledger
    from sidespin.report.refresh import current_page
    from sidespin.runs.state import RunState
    from sidespin.settings import Settings
    from sidespin.storage import open_store

    result, parsed = RunState.model_validate_json(state), Settings.model_validate_json(settings)
    for name, value in result.metrics.items():
        metrics.log_metric(name, value)
    report.metadata.update(result.model_dump(include={"outcome", "version", "verdict"}, exclude_none=True))

    def page() -> bytes:
        if not result.report or not result.version:
            return html.escape(result.message).encode()
        store = open_store(parsed.store)
        return current_page(store, read_ledger(store, result.sport), result.version)

    Path(report.path).write_bytes(retried(page))


def promote(settings: str, sport: str) -> None:
    """Act on the approved_by tags in MLflow."""
    from sidespin.kubeflow.runtime import export_secret, retried

    export_secret()
    from sidespin.approval import decisions
    from sidespin.settings import Settings

    parsed = Settings.model_validate_json(settings)
    retried(lambda: decisions.promote(parsed, sport))


def check_live(settings: str, sport: str) -> int:
    """Prove that the champion in MLflow is what was approved, and works. Gives its version, or 0."""
    from sidespin.kubeflow.runtime import export_secret, retried

    export_secret()
    from sidespin.approval import decisions
    from sidespin.settings import Settings

    parsed = Settings.model_validate_json(settings)
    return retried(lambda: decisions.check_live(parsed, sport)) or 0


def finish(settings: str, run_id: str) -> None:
    """Record that the run has reached its end."""
    from sidespin.kubeflow.completion import record_completion
    from sidespin.kubeflow.runtime import retried

    retried(lambda: record_completion(settings, run_id))


def report_failure(settings: str, pipeline: str, run_id: str, status: PipelineTaskFinalStatus) -> None:
    """Send a notice unless the run has reached its end."""
    # `status` is not to be trusted, but kfp.local knows an exit task by it.
    from sidespin.kubeflow.completion import notify_unless_completed

    notify_unless_completed(settings, pipeline, run_id)
