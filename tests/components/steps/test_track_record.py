"""What the live weights are asked during a run, and what the gate makes of it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from sidespin.evaluation.results import LabelResults
from sidespin.orchestration.runner import run_steps
from sidespin.runs.context import RunContext
from sidespin.runs.records import Evaluation, SplitRecord
from sidespin.steps.pin import pin_evaluation
from tests.competitions import read_sheet, skating_competition, skating_rows, write_sheet
from tests.shortcuts import extracted_here, registered_here, trained_here
from tests.workspaces import change_settings, copied, sidespin, sidespin_json


@pytest.fixture(scope="module")
def _with_champion(tmp_path_factory, _with_candidate):
    workspace = copied(_with_candidate, tmp_path_factory.mktemp("champion") / "workspace")
    workspace.approve("skating", 1)
    return workspace


@pytest.fixture
def live(tmp_path, _with_champion):
    return copied(_with_champion, tmp_path / "workspace")


def shifted(rows):
    return [
        row | {"tes": above["tes"], "pcs": above["pcs"]}
        for row, above in zip(rows, np.roll(rows, 1), strict=True)
    ]


def scaled(rows):
    return [row | {name: round(1.25 * float(row[name]), 2) for name in ("tes", "pcs")} for row in rows]


def exchanged(rows):
    return [row | {"tes": row["pcs"], "pcs": row["tes"]} for row in rows]


def test_monitor_agrees_with_predict_and_follows_a_corrected_sheet(live, tmp_path, webhook):
    folder = skating_competition(tmp_path, 7, routines=12)
    rows = read_sheet(folder)
    assert live.monitor("skating") == []
    for name in SplitRecord.names(live.store):
        live.store.write(SplitRecord.key(name), b"damaged")
    for spoil, cause in ((shifted, "one row too low"), (scaled, "another scale"), (exchanged, "exchanged")):
        live.add("skating", write_sheet(folder, spoil(rows)))
        extracted_here(live)
        [[alert]] = (row.alerts for row in live.monitor("skating"))
        assert cause in alert
        assert sum(alert in text.replace("&#x27;", "'") for text in webhook) == 1

    live.add("skating", write_sheet(folder, rows))
    [row] = sidespin_json(live, "monitor", "skating")
    answers = [one.answer.scores for one in live.predict("skating", folder)]
    errors = np.array(
        [
            (one.tes - float(row["tes"]), one.pcs - float(row["pcs"]))
            for one, row in zip(answers, rows, strict=True)
        ]
    )
    assert (row["competition"], row["version"], row["samples"], row["alerts"]) == ("cup-07", 1, 12, [])
    assert (row["loss"], row["bias"]) == pytest.approx(
        (abs(errors).sum(1).mean(), errors.sum(1).mean()), abs=1e-4
    )
    assert f"{row['loss']:.2f}" in sidespin(live, "monitor", "skating").stdout

    # On three competitions, two equal recipes pass the default margin only half of the time.
    state = registered_here(change_settings(live.folder, skating={"gate": {"margin": 0.5}}))
    assert state.verdict == "pass"
    assert f"the champion's loss is {row['loss']:.3g}" in state.message
    assert "Track record" in live.report("skating", 2).report.read_text()


def test_an_old_wrong_competition_blocks_until_a_person_approves_it(live, tmp_path):
    folder = skating_competition(tmp_path, 0)
    live.add("skating", write_sheet(folder, scaled(read_sheet(folder))))
    state = registered_here(live)
    assert "cup-00" in {one.competition for one in RunContext(live.settings, state).split_record.split.train}
    assert state.verdict != "pass"
    for words in ("cup-00 breaks with", "another scale", "labels.csv line", "sidespin remove skating cup-00"):
        assert words in state.message

    live.approve("skating", 2, reason="The marks are right.", override=True)
    live.add("skating", skating_competition(tmp_path, 7))
    assert "breaks with" not in registered_here(live).message
    assert [(row.competition, row.version) for row in live.monitor("skating")] == [
        ("cup-00", 1),
        ("cup-07", 2),
    ]


def label_results(workspace, folder, rows):
    workspace.add("skating", write_sheet(folder, rows))
    settings = workspace.settings
    run = RunContext(settings, run_steps(settings, trained_here(workspace).state, ["evaluate"]))
    return Evaluation.load(workspace.store, run.evaluation_key).results.labels


def test_rows_that_join_an_approved_competition_are_judged_by_themselves(live, tmp_path):
    folder = tmp_path / "cup-07"
    rows = skating_rows(folder, 7, routines=26)
    # Few enough that the version which learns their wrong marks still answers true ones well.
    first, later = scaled(rows[:10]), rows[10:]
    live.add("skating", write_sheet(folder, first))
    assert "cup-07 breaks with" in registered_here(live).message
    live.approve("skating", 2, reason="The marks are right.", override=True)

    [question] = label_results(live, folder, first + shifted(later)).questions
    assert (question.competition, question.cause) == ("cup-07", "the labels stand one row too low")
    assert [(row.version, row.samples) for row in live.monitor("skating")] == [(1, 10), (2, 16)]
    assert question.finding() in live.monitor("skating")[-1].alerts
    assert label_results(live, folder, first + later) == LabelResults(reviewed=["cup-07"])
    # The last version to answer finds nothing wrong, but the one before it does.
    [question] = label_results(live, folder, shifted(rows[:10]) + later).questions
    assert question.cause == "the labels stand one row too low"


def test_true_new_rows_do_not_vouch_for_relabelled_old_ones(live, cups, tmp_path):
    folder, old = tmp_path / "cup-01", read_sheet(Path(cups[0]))
    later = skating_rows(folder, 1, routines=len(old) + 4)[len(old) :]
    [question] = label_results(live, folder, shifted(old) + later).questions
    assert (question.competition, question.cause) == ("cup-01", "the labels stand one row too low")
    assert [row.samples for row in live.monitor("skating")] == [4]


def test_a_first_model_is_held_against_its_own_test_set(candidate, tmp_path):
    folder = skating_competition(tmp_path, 7)
    candidate.add("skating", write_sheet(folder, shifted(read_sheet(folder))))
    state = registered_here(candidate)
    assert state.verdict == "inconclusive"
    assert state.message.count("breaks with") == state.message.count("cup-07 breaks with") == 1


def test_footage_that_was_removed_and_comes_again_in_another_encoding_is_not_tested_on(live, cups, tmp_path):
    again = shutil.copytree(cups[0], tmp_path / "again")
    for path in again.glob("*.npy"):
        features = np.load(path)
        np.save(path, features + np.random.default_rng(0).normal(0, 0.02, features.shape).astype(np.float32))
    live.remove("skating", "cup-01")
    live.add("skating", write_sheet(again, [row | {"date": "2021-01-01"} for row in read_sheet(again)]))
    assert "again" in {one.competition for one in extracted_here(live).split_record.split.test}
    assert live.monitor("skating") == []

    state = run_steps(live.settings, pin_evaluation(live.settings, "skating", 1))
    results = Evaluation.load(live.store, RunContext(live.settings, state).evaluation_key).results
    assert {one.competition for one in results.samples} == {"cup-05", "cup-06"}
    assert "cup-04" not in live.report("skating", 1).report.read_text()
    assert "cup-04" in live.report("skating", approved=True).report.read_text()
