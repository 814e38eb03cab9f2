from pathlib import Path

import pytest
from mlflow import MlflowClient

from sidespin.approval.decisions import approve, check_live, promote, reject, rollback
from sidespin.maintenance.status import sport_status
from sidespin.orchestration.runner import run_steps
from sidespin.registry.alias import reconcile
from sidespin.registry.connection import tracking_uri
from sidespin.registry.ledger import read_ledger
from sidespin.registry.tracking import Registry
from sidespin.steps.pin import pin_evaluation
from sidespin_models.errors import InputError
from tests.shortcuts import extracted_here, registered_here
from tests.workspaces import change_settings

SPORT = "skating"


def evaluated(workspace, version):
    return run_steps(workspace.settings, pin_evaluation(workspace.settings, SPORT, version))


def crowned(workspace, *versions):
    for version in versions:
        if read_ledger(workspace.store, SPORT).champion:
            evaluated(workspace, version)
        approve(workspace.settings, SPORT, version, by="ana", reason="wanted", override=True)


def standings(workspace):
    return {one.version: one.standing for one in sport_status(workspace.settings, SPORT).versions}


def failing(workspace):
    workspace = change_settings(workspace.folder, skating={"gate": {"floors": {"tes_spearman": 2}}})
    assert evaluated(workspace, 1).verdict == "fail"
    return workspace


def test_an_approval_is_bound_to_the_weights_and_the_evaluation_and_moves_the_alias(candidate, webhook):
    entry = approve(candidate.settings, SPORT, 1, by="ana", reason="looks right")
    assert (entry.by, entry.override, entry.self_declared) == ("ana", False, False)
    assert entry.candidate == read_ledger(candidate.store, SPORT).candidate(1)
    assert Registry(candidate.settings, SPORT).champion() == check_live(candidate.settings, SPORT) == 1
    assert approve(candidate.settings, SPORT, 1, by="ana") is None
    assert webhook == ["sidespin: The skating champion is now version 1, approved by ana. looks right"]


def test_a_refused_version_needs_an_override_and_a_reason(candidate, webhook):
    settings = failing(candidate).settings
    assert "version 1 was refused: fail" in webhook[0]
    with pytest.raises(InputError, match="--override --reason"):
        approve(settings, SPORT, 1, by="ana", reason="please")
    with pytest.raises(InputError, match="needs a reason"):
        approve(settings, SPORT, 1, by="ana", override=True)
    assert approve(settings, SPORT, 1, by="ana", reason="floor too high", override=True).override


@pytest.mark.usefixtures("unverified")
def test_a_verdict_lapses_at_a_change_of_champion_until_evaluated_again(candidates, webhook):
    crowned(candidates, 1)
    assert standings(candidates)[2] == "lapsed"
    with pytest.raises(InputError, match="sidespin evaluate skating 2"):
        approve(candidates.settings, SPORT, 2, by="ana", reason="even so", override=True)
    lenient = change_settings(candidates.folder, skating={"gate": {"margin": 5}})
    assert evaluated(lenient, 2).verdict == "pass"
    assert "version 2 waits for approval" in webhook[-1]
    assert approve(lenient.settings, SPORT, 2, by="ana").previous == 1


@pytest.mark.usefixtures("unverified")
def test_rollback_goes_back_one_champion_at_a_time(candidates):
    crowned(candidates, 1, 2, 3)
    assert [rollback(candidates.settings, SPORT, None, by="ana").version for _ in range(2)] == [2, 1]
    assert [standings(candidates)[version] for version in (1, 2, 3)] == [
        "champion",
        "rolled_back",
        "rolled_back",
    ]
    assert Registry(candidates.settings, SPORT).champion() == 1
    with pytest.raises(InputError, match="no earlier"):
        rollback(candidates.settings, SPORT, None, by="ana")
    with pytest.raises(InputError, match="never been"):
        rollback(candidates.settings, SPORT, 4, by="ana")
    with pytest.raises(InputError, match="rolled back"):
        approve(candidates.settings, SPORT, 3, by="ana")


@pytest.mark.usefixtures("unverified")
def test_the_schedule_does_not_propose_a_rolled_back_model_again(candidates):
    crowned(candidates, 2, 1)
    rollback(candidates.settings, SPORT, None, by="ana")
    state = registered_here(candidates)
    assert (state.outcome, state.version, standings(candidates)[1]) == ("up_to_date", 1, "rolled_back")


def test_a_rejected_model_comes_back_only_when_a_person_asks(candidate):
    reject(candidate.settings, SPORT, 1, by="ana")
    assert (
        registered_here(change_settings(candidate.folder, skating={"gate": {"margin": 0.2}})).outcome
        == "up_to_date"
    )
    evaluated(candidate, 1)
    assert standings(candidate) == {1: "waiting"}


def test_experiments_displace_no_candidate_but_the_schedule_does(candidates):
    assert set(standings(candidates).values()) == {"waiting"}
    state = registered_here(change_settings(candidates.folder, skating={"seed": 3}))
    assert (state.outcome, state.version) == ("registered", 4)
    assert [standings(candidates)[version] for version in (1, 2, 4)] == ["superseded", "waiting", "waiting"]


def test_weights_that_differ_from_the_judged_ones_are_never_promoted(candidate):
    weights = next(Path(candidate.settings.registry).rglob("refit/*.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-4] + b"\0\0\0\0")
    with pytest.raises(InputError, match="hash differs"):
        approve(candidate.settings, SPORT, 1, by="ana", reason="even so", override=True)
    assert Registry(candidate.settings, SPORT).champion() is None


def test_a_tag_approves_once_and_its_name_is_self_declared(candidates):
    registry = Registry(candidates.settings, SPORT)
    registry.tag_approval(1, "ana")
    registry.tag_approval(2, "bo")
    ledger = promote(candidates.settings, SPORT)
    decided = [(entry.action, entry.version, entry.by, entry.self_declared) for entry in ledger.entries[-2:]]
    assert decided == [("approved", 2, "bo", True), ("tag_refused", 1, "ana", True)]
    assert (registry.champion(), registry.approvals()) == (2, {})
    assert promote(candidates.settings, SPORT).entries == ledger.entries


def test_a_tag_never_overrides_nor_outlives_its_verdict(candidate):
    registry = Registry(candidate.settings, SPORT)
    settings = failing(candidate).settings
    registry.tag_approval(1, "ana")
    ledger = promote(settings, SPORT)
    assert (ledger.champion, ledger.entries[-1].action) == (None, "tag_refused")
    registry.tag_approval(1, "ana")
    assert evaluated(candidate, 1).verdict == "pass"
    assert promote(settings, SPORT).champion is None


@pytest.mark.parametrize(("champion", "moved_to"), [(1, 2), (1, None), (None, 2)])
@pytest.mark.usefixtures("unverified")
def test_an_alias_moved_by_hand_is_recorded_and_put_back(candidates, webhook, champion, moved_to):
    crowned(candidates, *filter(None, [champion]))
    registry = Registry(candidates.settings, SPORT)
    registry.set_champion(moved_to)
    entry = reconcile(candidates.settings, SPORT).entries[-1]
    assert (entry.action, entry.previous, registry.champion()) == ("alias_restored", moved_to, champion)
    assert "sidespin rollback" in webhook[-1]
    assert reconcile(candidates.settings, SPORT).entries[-1] == entry


def test_a_version_carries_its_lineage_and_no_pickle(candidate):
    reconcile(candidate.settings, SPORT)  # The workspace is a copy, which its registry now follows.
    uri = tracking_uri(candidate.settings)
    client = MlflowClient(uri, uri)
    version = client.get_model_version("sidespin-skating", "1")
    run = client.get_run(version.run_id).data
    assert run.tags.keys() >= {"data_version", "seed", "sidespin", "torch", "bundle_hash"}
    assert version.tags["verdict"] == "pass"
    assert run.metrics["tes_spearman"] > 0.5
    assert version.source.startswith(candidate.folder.as_uri())
    files = [path for path in Path(candidate.settings.registry).rglob("model/data/**/*") if path.is_file()]
    assert {path.suffix for path in files if path.name != "version.txt"} == {".json", ".safetensors"}


def test_an_old_run_that_is_run_again_displaces_no_newer_candidate(candidates):
    old = extracted_here(candidates).state.updated(outcome=None)
    registered_here(change_settings(candidates.folder, skating={"seed": 3}))
    assert run_steps(candidates.settings, old, ["register"]).version == 1
    assert [standings(candidates)[version] for version in (1, 4)] == ["superseded", "waiting"]
