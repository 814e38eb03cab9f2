import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidespin.approval.decisions import _obstacle
from sidespin.registry.ledger import Candidate, Ledger, LedgerEntry
from sidespin.registry.standing import standing_of
from sidespin.runs.records import Plan
from sidespin.settings import Compute
from sidespin.storage import open_store


def decide(ledger, action, version, **details):
    number = len(ledger.entries) + 1
    details = {"by": "ana", "previous": ledger.champion} | details
    ledger.apply(LedgerEntry(number=number, action=action, version=version, **details))


def propose(ledger, version, verdict="pass", plan="", data_version=1):
    candidate = Candidate(
        **dict.fromkeys(("training", "bundle", "gate_key", "report", "mlflow_run"), ""),
        plan=plan,
        generation=ledger.generation,
        recency=(len(ledger.entries), data_version),
        scheduled=not plan,
        verdict=verdict,
        metrics={},
        tested_on=[],
        report_url=None,
        mlflow_url=None,
    )
    decide(ledger, "proposed", version, candidate=candidate)


def test_each_standing_names_the_entry_that_brought_it_about():
    ledger = Ledger("skating")
    for version in (1, 2, 3):
        propose(ledger, version)
        decide(ledger, "approved", version, by=f"approver {version}")
    propose(ledger, 4)
    decide(ledger, "rolled_back", 2, by="bo", reason="too generous")
    found = {version: standing_of(None, ledger, version) for version in ledger.candidates}
    assert {version: (one.kind, one.entry.by) for version, one in found.items()} == {
        1: ("former", "approver 2"),
        2: ("champion", "bo"),
        3: ("rolled_back", "bo"),
        4: ("lapsed", "bo"),
    }
    assert found[3].event.startswith("The champion was rolled back from version 3 to 2 by bo on 20")
    assert found[3].entry.reason == "too generous"


@pytest.mark.parametrize(
    ("overrides", "data_version", "shown"),
    [(["seed=1"], 2, ["seed=1"]), ([], 2, ["data version 2"]), (["seed=1"], 1, ["seed=1", "data version 1"])],
)
def test_an_experiment_says_what_was_set(tmp_path, overrides, data_version, shown):
    store, ledger = open_store(str(tmp_path)), Ledger("skating")
    pinned = {"settings": {}, "compute": Compute(), "ledger_length": 1}
    Plan(purpose="experiment", data_version=data_version, overrides=overrides, **pinned).save(store, "plan")
    propose(ledger, 1, data_version=2)
    propose(ledger, 2, plan="plan", data_version=data_version)
    assert [standing_of(store, ledger, version).experiment for version in (1, 2)] == [[], shown]


ACTIONS = st.sampled_from(["pass", "fail", "approved", "rejected", "rolled_back"])


@given(st.lists(st.tuples(ACTIONS, st.integers(1, 3))))
def test_a_version_is_offered_for_approval_exactly_when_approving_it_would_work(steps):
    ledger = Ledger("skating")
    for action, version in steps:
        if action in ("pass", "fail"):
            propose(ledger, version, action)
        elif version in ledger.candidates:
            decide(ledger, action, version)
    for version in ledger.candidates.keys() - {ledger.champion}:
        approval = standing_of(None, ledger, version).approval
        assert (approval == "open") == (_obstacle(ledger, version, "", override=False) is None)
        assert (approval == "needs_evaluation") == bool(_obstacle(ledger, version, "", override=True))
