"""Reports follow the ledger. The pages are those of 0.1.0: version 1 is live, and 2 is undecided."""

import re
import shutil
import time

import pytest

from sidespin.maintenance.gc import DAY, find_garbage
from sidespin.registry.ledger import LedgerEntry, append, read_ledger
from sidespin.report import refresh
from sidespin.report.banner import approved_key
from sidespin.report.refresh import approved_page, current_page, refresh_reports
from sidespin.storage.local import LocalStore
from sidespin.workspace import Workspace
from sidespin_models.errors import InfrastructureError
from tests.components.report.reports import Page
from tests.conftest import ROOT

SPORT = "skating"


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(ROOT / "tests" / "released" / "0.1.0.tar.xz", folder, filter="data")
    return folder


@pytest.fixture
def store(unpacked, tmp_path):
    """As 0.1.0 left it, with no page refreshed yet."""
    return Workspace.open(shutil.copytree(unpacked, tmp_path, dirs_exist_ok=True)).store


def record(store, action, version, **more):
    """A decision, as a process leaves it that is killed at once."""
    ledger = read_ledger(store, SPORT)
    fields = {"candidate": ledger.candidate(version), "previous": ledger.champion, "by": "ana"} | more
    append(store, SPORT, lambda _: LedgerEntry(action=action, version=version, **fields))


def key(store, version):
    return read_ledger(store, SPORT).candidate(version).report


def text(store, version):
    return Page(store.read(key(store, version)).decode()).text


def stamps(store):
    return {entry.key: entry.stamp for entry in store.entries("reports/")}


def test_a_page_of_the_first_release_gets_a_banner_and_keeps_its_evidence(store):
    original = store.read(key(store, 1))
    assert approved_page(store, read_ledger(store, SPORT), 1) == original
    refresh_reports(store, SPORT)
    page = store.read(key(store, 1))
    assert "Version 1 is the champion: it is live" in text(store, 1)
    assert "sidespin approve" not in text(store, 1)
    assert page.partition(b"<main>")[2] == original.partition(b"<main>")[2] != b""
    assert store.read(approved_key(key(store, 1))) == original


def test_every_page_and_copy_follows_each_decision_and_the_approved_page_stays(store, tmp_path):
    copies = tmp_path / "copies"
    copies.mkdir()
    (copies / "skating-2.html").write_bytes(store.read(key(store, 2)))
    refresh_reports(store, SPORT, copies)
    seen = store.read(key(store, 2))
    assert "in place of version 1" in text(store, 2)

    reason = r'</aside></dl><script>\1 {{ 1 }} <dl class="next">'
    for action, version, first, second in [
        ("approved", 2, "has been replaced", "To go back to version 1"),
        ("rolled_back", 1, "is the champion", "has been rolled back"),
        ("rejected", 2, "is the champion", "Version 2 was rejected by ana"),
    ]:
        record(store, action, version, reason=reason)
        assert approved_page(store, read_ledger(store, SPORT), 2) == seen
        refresh_reports(store, SPORT, copies)
        assert first in text(store, 1) and second in text(store, 2) and reason in text(store, 2)
        page = store.read(key(store, 2))
        assert page == (copies / "skating-2.html").read_bytes()
        assert page == current_page(store, read_ledger(store, SPORT), 2)
        assert re.findall(rb"<(aside|title|script)", page) == [b"title", b"aside"]
    assert store.read(approved_key(key(store, 2))) == seen
    assert [path.name for path in copies.iterdir()] == ["skating-2.html"]

    garbage = find_garbage(Workspace.open(tmp_path).settings, now=time.time() + 30 * DAY)
    assert stamps(store).keys().isdisjoint(item.entry.key for item in garbage)


def test_a_lapsed_verdict_and_an_earlier_one_offer_no_approval(store):
    earlier = key(store, 2)
    store.write("reports/skating/2/again.html", store.read(earlier))
    again = (
        read_ledger(store, SPORT).candidate(2).model_copy(update={"report": "reports/skating/2/again.html"})
    )
    record(store, "proposed", 2, candidate=again)
    refresh_reports(store, SPORT)
    assert b"It has been judged again" in store.read(earlier)
    assert b"sidespin approve" not in store.read(earlier)
    assert "sidespin approve skating 2" in text(store, 2)

    record(store, "rolled_back", 1)
    refresh_reports(store, SPORT)
    assert "has lapsed" in text(store, 2) and "sidespin evaluate skating 2" in text(store, 2)
    assert "sidespin approve" not in text(store, 2)


def test_only_what_has_changed_is_touched(store, monkeypatch):
    reports, before = refresh_reports(store, SPORT), stamps(store)
    assert {one.key for one in reports} == {key(store, 1), approved_key(key(store, 1)), key(store, 2)}
    with monkeypatch.context() as patch:
        patch.setattr(refresh, "read_ledger", None)
        assert refresh_reports(store, SPORT) == reports
    assert stamps(store) == before

    record(store, "rejected", 2)
    assert [one.key for one in refresh_reports(store, SPORT) if one not in reports] == [key(store, 2)]
    assert stamps(store)[key(store, 1)] == before[key(store, 1)]


@pytest.mark.parametrize("writes", [0, 1, 2])
def test_a_store_that_fails_midway_fails_nothing_and_the_next_call_finishes(
    store, monkeypatch, caplog, writes
):
    seen, allowed, write = store.read(key(store, 2)), iter(range(writes)), LocalStore.write
    record(store, "approved", 2)

    def failing(*arguments):
        if next(allowed, None) is None:
            raise InfrastructureError("The disk is full.")
        write(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "write", failing)
        assert refresh_reports(store, SPORT) == []
    assert "The disk is full" in caplog.text
    refresh_reports(store, SPORT)
    assert "has been replaced" in text(store, 1) and "it is live" in text(store, 2)
    assert store.read(approved_key(key(store, 2))) == seen


def test_a_decision_that_overtakes_a_refresh_is_not_overwritten(store, monkeypatch):
    def overtaken(*arguments):
        monkeypatch.undo()
        ledger = read_ledger(*arguments)
        record(store, "rejected", 2)
        refresh_reports(store, SPORT)
        return ledger

    monkeypatch.setattr(refresh, "read_ledger", overtaken)
    refresh_reports(store, SPORT)
    assert "was rejected" in text(store, 2)


def test_a_lost_page_holds_up_no_other_and_no_later_page_passes_for_the_approved_one(store):
    refresh_reports(store, SPORT)
    for lost in (approved_key(key(store, 1)), key(store, 2), refresh.ReportIndex.key(SPORT)):
        store.delete(lost)
    assert [one.key for one in refresh_reports(store, SPORT)] == [key(store, 1)]
    with pytest.raises(InfrastructureError, match=r"approved\.html is missing"):
        approved_page(store, read_ledger(store, SPORT), 1)
