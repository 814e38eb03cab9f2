import signal
from pathlib import Path

import pytest

from sidespin.approval.decisions import approve
from sidespin.orchestration.runner import run_steps
from sidespin.registry.ledger import read_ledger
from sidespin.registry.tracking import Registry
from sidespin.runs.records import CHECKPOINTS, TrainedMember
from sidespin.steps.ingest import add
from sidespin.steps.pin import pin_evaluation
from sidespin.storage.local import UNFINISHED
from tests.competitions import skating_competition
from tests.components.faults.interrupting import interrupt
from tests.forked import without_fork_server
from tests.shortcuts import extracted_here, registered_here
from tests.workspaces import sidespin, sidespin_json, started, tiny_workspace

pytestmark = pytest.mark.usefixtures("forks")

SETTINGS = {
    "skating": {"model": {"seeds": 2, "training": {"epochs": 12, "patience": None}}},
    "compute": {"lanes": 1, "checkpoint_seconds": 0},
}
COMMITTED = (
    "features/",
    "data/versions/",
    "runs/partitions/",
    "runs/members/",
    "runs/trainings/",
    "runs/evaluations/",
)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, cups):
    workspace = tiny_workspace(tmp_path_factory.mktemp("unbroken"), **SETTINGS)
    add(workspace.settings, "skating", cups)
    registered_here(workspace)
    return read_ledger(workspace.store, "skating").candidate(1)


def committed(workspace):
    entries = workspace.store.entries("")
    return {(e.key, e.stamp) for e in entries if e.key.startswith(COMMITTED) and UNFINISHED not in e.key}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_run_interrupted_in_every_step_ends_as_an_unbroken_one(tmp_path, unbroken, number):
    workspace = tiny_workspace(tmp_path / "workspace", **SETTINGS)
    for cup in range(1, 7):
        skating_competition(Path(workspace.settings.inbox, "skating"), cup)

    def resumable():
        return TrainedMember.names(workspace.store) and any(workspace.store.entries(CHECKPOINTS))

    points = [
        "sidespin.data.versions:_manifest",
        "sidespin.steps.validate:_unless_up_to_date",
        "sidespin.compute.extraction:_Pool._advance"
        if number == signal.SIGINT
        else lambda: any(workspace.store.entries("features/")),
        resumable,
        "sidespin.steps.evaluate:_slices",
        "sidespin.steps.gate:judge",
        "sidespin.steps.register:_report",
    ]
    kept = set()
    for point in points:
        interrupt(workspace, ["run", "skating"], number, point)
        assert committed(workspace) >= kept, "something that was committed has been redone"
        kept = committed(workspace)

    result = sidespin_json(workspace, "run", "skating")
    assert committed(workspace) >= kept
    assert (result["outcome"], result["version"], result["extracted"]) == ("registered", 1, 0)
    assert result["metrics"] == pytest.approx(unbroken.metrics, rel=1e-3, abs=1e-3)
    assert Registry(workspace.settings, "skating").versions_of(unbroken.training) == [1]


@pytest.mark.parametrize("while_starting", [True, False])
def test_sigterm_on_ray_ends_cleanly_and_leaves_no_files_whatever_tmpdir_is(tmp_path, cups, while_starting):
    endless = {"model": {"training": {"epochs": 100_000, "patience": None}}}
    workspace = tiny_workspace(tmp_path / "workspace", skating=endless, compute=SETTINGS["compute"])
    add(workspace.settings, "skating", cups[:1])
    extracted_here(workspace)
    temporary = tmp_path / "a temporary folder whose name is too long for a socket"
    temporary.mkdir()

    def training():
        return any(workspace.store.entries(CHECKPOINTS))

    point = "ray._private.node:Node.start_ray_processes" if while_starting else training
    environment = without_fork_server() | {"TMPDIR": str(temporary)}
    interrupt(workspace, ["run", "skating"], signal.SIGTERM, point, environment)
    assert [path.name for path in temporary.iterdir() if path.name.startswith(("sidespin-", "ray-"))] == []


@pytest.mark.parametrize(
    ("point", "champion"),
    [
        ("sidespin.registry.ledger:LedgerEntry.create", 1),
        ("sidespin.registry.tracking:Registry.set_champion", 2),
        ("sidespin.storage.local:LocalStore.create", 1),
    ],
)
def test_a_killed_promotion_leaves_one_champion_and_the_next_command_settles_it(candidates, point, champion):
    approve(candidates.settings, "skating", 1, by="ana")
    run_steps(candidates.settings, pin_evaluation(candidates.settings, "skating", 2))
    interrupt(
        candidates, ["approve", "skating", 2, "--override", "--reason", "a test"], signal.SIGKILL, point
    )
    registry = Registry(candidates.settings, "skating")
    assert registry.champion() == 1
    sidespin(candidates, "promote", "skating")
    ledger = read_ledger(candidates.store, "skating")
    assert registry.champion() == ledger.champion == champion
    assert "alias_restored" not in [entry.action for entry in ledger.entries]


def test_of_eight_approvals_at_once_exactly_one_wins(candidates):
    approvals = [started(candidates, "approve", "skating", version) for version in range(1, 9)]
    statuses = [process.wait() for process in approvals]
    assert sorted(statuses) == [0] + [2] * 7
    ledger = read_ledger(candidates.store, "skating")
    assert Registry(candidates.settings, "skating").champion() == ledger.champion == statuses.index(0) + 1
    assert [entry.action for entry in ledger.entries[8:]] == ["approved"]
