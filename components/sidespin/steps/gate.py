"""Judges an evaluation by the gate's policy."""

from sidespin.evaluation.gate import judge
from sidespin.interface.checks import overall
from sidespin.runs.context import RunContext
from sidespin.runs.records import Evaluation, GateResult
from sidespin.runs.state import RunState
from sidespin.settings import Settings


def gate(settings: Settings, state: RunState) -> RunState:
    run = RunContext(settings, state)
    result = GateResult.find(run.store, run.gate_key)
    if result is None:
        results = Evaluation.load(run.store, run.evaluation_key).results
        checks = judge(results, run.sport, run.pinned.gate)
        result = GateResult(verdict=overall(checks), checks=checks).commit(run.store, run.gate_key)
    return state.updated(verdict=result.verdict)
