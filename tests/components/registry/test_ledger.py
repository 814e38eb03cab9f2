from hypothesis import given
from hypothesis import strategies as st

from sidespin.registry.ledger import Ledger, LedgerEntry, append, read_ledger
from sidespin.storage import open_store


def test_the_loser_of_a_race_decides_again_on_the_new_head(tmp_path):
    store, seen = open_store(str(tmp_path)), []

    def overtaken_once(head):
        seen.append(head.champion)
        if len(seen) == 1:
            append(store, "skating", lambda _: LedgerEntry(action="approved", version=7))
        return LedgerEntry(action="approved", version=8, previous=head.champion)

    append(store, "skating", overtaken_once)
    assert seen == [None, 7]
    assert [(entry.number, entry.previous) for entry in read_ledger(store, "skating").entries] == [
        (1, None),
        (2, 7),
    ]


@given(st.lists(st.tuples(st.sampled_from(["approved", "rolled_back", "rejected"]), st.integers(1, 5))))
def test_the_champion_is_the_last_one_approved_or_rolled_back_to(decisions):
    ledger = Ledger("skating")
    for number, (action, version) in enumerate(decisions, start=1):
        before = ledger.champion
        ledger.apply(LedgerEntry(number=number, action=action, version=version))
        assert ledger.champion == (before if action == "rejected" else version)
        assert len(set(ledger.champions)) == len(ledger.champions)
        if action == "rolled_back" and before != version:
            assert before not in ledger.champions


def test_a_rejected_former_champion_is_not_gone_back_to():
    ledger = Ledger("skating")
    for action, version in [("approved", 1), ("approved", 2), ("approved", 3), ("rejected", 2)]:
        ledger.apply(LedgerEntry(action=action, version=version))
    assert ledger.champions == [1, 3]
