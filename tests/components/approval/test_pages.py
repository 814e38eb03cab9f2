"""What an approver finds in MLflow, as plain MLflow reads it."""

import getpass
import math
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import pytest
from mlflow import MlflowClient
from rich.console import Console

from sidespin.approval.decisions import approve, reject, rollback
from sidespin.cli import output
from sidespin.registry.connection import tracking_uri
from sidespin.registry.ledger import read_ledger
from sidespin.registry.standing import TITLES, timestamp
from sidespin.registry.tracking import Registry
from sidespin.runs.records import GateResult
from sidespin_models.errors import InfrastructureError
from tests.competitions import skating_competition
from tests.shortcuts import registered_here
from tests.workspaces import change_settings

pytestmark = pytest.mark.usefixtures("unverified")

SPORT, MODEL = "skating", "sidespin-skating"
OFFER = "To approve, add the tag"


class Mlflow:
    def __init__(self, workspace):
        self.workspace = workspace
        self.client = MlflowClient(tracking_uri(workspace.settings), tracking_uri(workspace.settings))

    def version(self, number):
        return self.client.get_model_version(MODEL, str(number))

    def text(self, number=None):
        return (self.version(number) if number else self.client.get_registered_model(MODEL)).description

    def run(self, number):
        return self.client.get_run(self.version(number).run_id)

    def linked(self, number, text):
        """The file behind a link on a version's page."""
        link = rf"\[{text}\]\(#/experiments/(\d+)/runs/(\w+)/artifacts/([^?]+)\?"
        experiment, run, path = re.search(link, self.text(number)).groups()
        assert self.client.get_run(run).info.experiment_id == experiment
        return Path(self.workspace.settings.registry, "artifacts", run, "artifacts", path).read_bytes()

    def tag(self, number, name, key="approved_by"):
        if number:
            self.client.set_model_version_tag(MODEL, str(number), key, name)
        else:
            self.client.set_registered_model_tag(MODEL, key, name)

    def everything(self):
        registry = Path(self.workspace.settings.registry)
        with closing(sqlite3.connect(registry / "mlflow.db")) as database:
            rows = list(database.iterdump())
        files = [*registry.glob("artifacts/**/*"), *Path(self.workspace.settings.store).rglob("*")]
        return rows, {path: path.stat().st_mtime_ns for path in files if path.is_file()}

    def shows(self, *standings):
        """Asserts that the versions, from 1 on, stand so in the ledger and on every page."""
        ledger = read_ledger(self.workspace.store, SPORT)
        assert list(map(ledger.standing, ledger.candidates)) == list(standings)
        for number, standing in enumerate(standings, start=1):
            text, title = self.text(number), TITLES[standing]
            assert text.startswith(f"{title}\n")
            assert (
                self.version(number).tags["standing"]
                == self.run(number).data.tags["standing"]
                == title.lower()
            )
            assert (OFFER in text) == (standing in ("waiting", "superseded"))
            assert f"version {number}: {title.lower()}</title>".encode() in self.linked(
                number, "Read the report"
            )
        assert self.text().startswith(f"Version {ledger.champion} is" if ledger.champion else "No version is")
        waiting = re.findall(r"\[Version (\d+)\]", self.text().partition("####")[0])
        assert sorted(map(int, waiting)) == [n for n, one in enumerate(standings, 1) if one == "waiting"]


def test_after_each_kind_of_decision_mlflow_shows_what_the_ledger_says(candidate, tmp_path, monkeypatch):
    workspace = change_settings(candidate.folder, skating={"gate": {"margin": 5}})
    mlflow, settings = Mlflow(workspace), workspace.settings
    mlflow.shows("waiting")
    assert "not an experiment" in mlflow.text(1)
    assert {key for key in mlflow.version(1).tags if not key.startswith("mlflow.")} == {
        "standing",
        "verdict",
        "training_key",
    }

    seen = mlflow.linked(1, "Read the report")
    entry = approve(settings, SPORT, 1, by="ana", reason="a *fine* <b>start</b>")
    mlflow.shows("champion")
    assert mlflow.linked(1, "The report as it was approved") == seen
    for text in (mlflow.text(1), mlflow.text()):
        assert f"approved by ana on {timestamp(entry.at)}" in text
        assert "a &#42;fine&#42; &#60;b&#62;start" in text

    workspace.add(SPORT, skating_competition(tmp_path, 7))
    registered_here(workspace)
    registered_here(workspace, overrides=["seed=1"])
    mlflow.shows("champion", "waiting", "waiting")
    assert "**This is an experiment**, with seed=1." in mlflow.text(3)
    [live] = workspace.monitor(SPORT)
    assert f"Live loss **{live.loss:.2f}**, on 8 routines" in mlflow.text()
    assert f"**{live.loss:.2f}** on cup-07, by version 1" in mlflow.text()
    compares_on_one_test_set(mlflow, monkeypatch)

    mlflow.tag(2, "Bo")
    workspace.promote(SPORT)
    mlflow.shows("former", "champion", "lapsed")
    assert mlflow.version(2).tags["approval"].startswith("accepted: Bo, 20")
    assert "approved by Bo (as typed in the tag)" in mlflow.text(2)
    assert "approved by ana" in mlflow.text(1)

    # Judged as champion, it has no champion to stand beside.
    workspace.evaluate(SPORT, 2)
    assert math.isnan(mlflow.run(2).data.metrics["against_champion/loss of champion"])

    rollback(settings, SPORT, None, by="cy", reason="too generous")
    mlflow.shows("champion", "rolled_back", "lapsed")
    assert all("by cy" in text and "too generous" in text for text in map(mlflow.text, (1, 2, None)))
    history = re.findall(r"\[Version (\d)\]\S+, ([a-z ]+) by (\w+)", mlflow.text())
    assert history == [("1", "brought back", "cy"), ("2", "approved", "Bo"), ("1", "approved", "ana")]
    assert mlflow.text().count("Live loss **") == 1

    reject(settings, SPORT, 3, by="di", reason="no gain")
    mlflow.shows("champion", "rolled_back", "rejected")
    assert "rejected by di" in mlflow.text(3) and "no gain" in mlflow.text(3)

    before = mlflow.everything()
    workspace.promote(SPORT)
    assert mlflow.everything() == before


def compares_on_one_test_set(mlflow, monkeypatch):
    assert [mlflow.run(number).info.run_name for number in (1, 2, 3)] == [
        "version 1, tested on cup-04 to cup-06",
        "version 2, tested on cup-05 to cup-07",
        "version 3 (experiment), tested on cup-05 to cup-07",
    ]
    store, run = mlflow.workspace.store, mlflow.run(2).data
    ours, theirs = (run.metrics[f"against_champion/loss of {model}"] for model in ("challenger", "champion"))
    checks = GateResult.load(store, read_ledger(store, SPORT).candidate(2).gate_key).checks
    judged = next(check.numbers for check in checks if check.name == "non-inferiority")
    assert (ours, theirs) == pytest.approx((judged["challenger"], judged["champion"]))
    assert theirs != mlflow.run(1).data.metrics["loss"]
    assert run.tags["test_set"] == "cup-05, cup-06, cup-07"

    monkeypatch.setattr(output, "stdout", Console(width=160))
    with output.stdout.capture() as printed:
        output.show_status(SPORT, mlflow.workspace.status(SPORT)[SPORT], in_full=True)
    assert f"{ours:.2f} against {theirs:.2f} for version 1" in printed.get()
    assert "Version 3 is an experiment, with seed=1." in printed.get()
    assert re.findall("Tested on (.*)", printed.get()) == ["cup-04 to cup-06", "cup-05 to cup-07"]


def test_every_tag_gets_an_answer_where_it_was_set(released, webhook):
    mlflow = Mlflow(released)
    for place, name, key, why in [
        (2, " ", "approved_by", "had no value"),
        (1, "Bo", "Approved by", "already was the champion"),
        (None, "Cy", "approved_by", "set on the model"),
    ]:
        mlflow.tag(place, name, key)
        released.promote(SPORT)
        entry, who = released.history(SPORT)[-1], name.strip() or "someone"
        assert (entry.action, entry.version, entry.by) == ("tag_refused", place, who)
        assert f"by {who} (as typed in the tag) on {timestamp(entry.at)} was refused" in mlflow.text(place)
        assert why in mlflow.text(place) and why in webhook.pop()
        assert not place or mlflow.version(place).tags["approval"].startswith(f"refused: {who}, ")
        assert Registry(released.settings, SPORT).approvals() == {}

    released.approve(SPORT, 2, "after all", override=True)
    assert "refused" not in mlflow.text(2) + mlflow.text()
    assert mlflow.version(2).tags["approval"].startswith(f"accepted: {getpass.getuser()}")


def test_a_tag_on_a_page_that_missed_a_new_verdict_approves_nothing(candidate):
    workspace = change_settings(candidate.folder, skating={"gate": {"margin": 0.2}})
    with patch.object(Registry, "update_page", side_effect=InfrastructureError("MLflow is away.")):
        workspace.evaluate(SPORT, 1)
    mlflow = Mlflow(workspace)
    mlflow.tag(1, "Ana")
    assert workspace.promote(SPORT).champion is None
    assert "judged again after the tag was set" in mlflow.text(1)

    change_settings(candidate.folder, skating={"gate": {"floors": {"tes_spearman": 2}}}).evaluate(SPORT, 1)
    mlflow.tag(1, "Ana")
    workspace.promote(SPORT)
    mlflow.shows("refused")
    assert "was refused.** The verdict on version 1 is fail" in mlflow.text(1)


def test_the_versions_of_the_first_release_are_brought_up_to_date(released):
    mlflow = Mlflow(released)
    mlflow.shows("champion", "waiting")
    lineage = {"data_version", "seed", "torch", "bundle_hash"}
    assert mlflow.run(1).data.tags.keys() >= lineage
    assert mlflow.version(1).tags.keys().isdisjoint(lineage)
    assert mlflow.run(1).info.run_name.startswith("version 1, tested on ")


def test_promote_mends_an_outage_and_edits_by_hand_and_looking_does_not(released, caplog):
    mlflow = Mlflow(released)
    with patch.object(Registry, "update_page", side_effect=InfrastructureError("MLflow is away.")):
        assert released.approve(SPORT, 2, "a long reason, " * 1000, override=True).champion == 2
    assert "out of date until `sidespin promote skating`" in caplog.text
    mlflow.client.update_registered_model(MODEL, "Edited")
    mlflow.tag(1, "Kept", key="owner")
    mlflow.client.delete_run(mlflow.version(2).run_id)

    before = mlflow.everything()
    for look in (released.status, released.history, released.monitor, released.report):
        look(SPORT)
    assert mlflow.everything() == before
    released.promote(SPORT)
    mlflow.shows("former", "champion")
    assert max(len(mlflow.text(place)) for place in (1, 2, None)) <= 5000
    assert mlflow.version(1).tags["owner"] == "Kept"
    assert mlflow.run(2).info.lifecycle_stage == "active"


def test_a_decision_that_mlflow_misses_is_said_to_stand(released):
    released.approve(SPORT, 2, "a test", override=True)
    with (
        patch.object(
            Registry, "set_champion", side_effect=InfrastructureError("Run the same command again.")
        ),
        pytest.raises(InfrastructureError, match=r"from version 2 to 1 .* do not repeat it") as raised,
    ):
        released.rollback(SPORT)
    assert "again" not in str(raised.value)
    report = read_ledger(released.store, SPORT).candidate(2).report
    assert b"version 2: rolled back</title>" in released.store.read(report)
    released.promote(SPORT)
    Mlflow(released).shows("champion", "rolled_back")


def test_a_tag_is_refused_once_although_another_process_looks_during_the_notice(released):
    Mlflow(released).tag(1, "Bo")
    looks = [lambda: released.promote(SPORT)]
    with patch("sidespin.approval.sync.notify", lambda text: looks and looks.pop()()):
        released.promote(SPORT)
    assert not looks
    assert [entry.action for entry in released.history(SPORT)].count("tag_refused") == 1


def test_a_deleted_experiment_comes_back_with_its_runs_for_the_next_training(candidate):
    mlflow, registry = Mlflow(candidate), Registry(candidate.settings, SPORT)
    mlflow.client.delete_experiment(registry.experiment.id())
    with registry.tracked_run("another", {"seed": 1}) as run:
        assert mlflow.client.get_run(run).info.status == "RUNNING"
    assert mlflow.run(1).info.lifecycle_stage == "active"
