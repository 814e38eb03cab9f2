"""What runs in the pods. kfp ships each function's source alone, so each imports what it needs.

Settings and run states travel as JSON text: as structures, Kubeflow would turn their integers into floats.
"""

from kfp.dsl import HTML, Metrics, Output, PipelineTaskFinalStatus


def ingest(settings: str, sport: str) -> str:
    """Take in the inbox's new and changed competitions."""
    from sidespin.settings import Settings
    from sidespin.steps import ingest

    parsed = Settings.model_validate_json(settings)
    return ingest.ingest(parsed, sport, ingest.look(parsed, sport)).model_dump_json()


def pin(settings: str, sport: str, overrides: list[str], data_version: int) -> str:
    """Pin data version, settings and champion."""
    from sidespin.settings import Settings
    from sidespin.steps.pin import pin

    parsed = Settings.model_validate_json(settings)
    return pin(parsed, sport, overrides, int(data_version) or None).model_dump_json()


def step(name: str, settings: str, state: str) -> str:
    """Run one of sidespin.steps.STEPS."""
    from sidespin.orchestration.runner import run_step
    from sidespin.runs.state import RunState
    from sidespin.settings import Settings

    parsed = Settings.model_validate_json(settings)
    return run_step(name, parsed, RunState.model_validate_json(state)).model_dump_json()


def has_work(state: str) -> bool:
    """Whether the run goes on."""
    # A component of its own, because kfp.local can test only a task's single output in a condition.
    from sidespin.runs.state import RunState

    return RunState.model_validate_json(state).outcome is None


def publish(settings: str, state: str, metrics: Output[Metrics], report: Output[HTML]) -> None:
    """Show the version's metrics and report in Kubeflow."""
    import html
    from pathlib import Path

    from sidespin.runs.state import RunState
    from sidespin.settings import Settings
    from sidespin.storage import open_store

    result = RunState.model_validate_json(state)
    for name, value in result.metrics.items():
        metrics.log_metric(name, value)
    report.metadata.update(result.model_dump(include={"outcome", "version", "verdict"}, exclude_none=True))
    if result.report:
        open_store(Settings.model_validate_json(settings).store).download(result.report, Path(report.path))
    else:
        Path(report.path).write_text(html.escape(result.message), encoding="utf-8")


def promote(settings: str, sport: str) -> None:
    """Act on the approved_by tags in MLflow."""
    from sidespin.approval import decisions
    from sidespin.settings import Settings

    decisions.promote(Settings.model_validate_json(settings), sport)


def check_live(settings: str, sport: str) -> int:
    """Prove that the champion in MLflow is what was approved, and works. Gives its version, or 0."""
    from sidespin.approval import decisions
    from sidespin.settings import Settings

    return decisions.check_live(Settings.model_validate_json(settings), sport) or 0


def report_failure(pipeline: str, status: PipelineTaskFinalStatus) -> None:
    """Send a notice if the run has failed for good, even if its pod was killed."""
    from sidespin.notifications import notify

    if status.state == "FAILED":
        notify(f"The Kubeflow pipeline {pipeline} failed, in the run {status.pipeline_job_resource_name}.")
