import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sidespin_models.strokes.networks.base import PriorDecoder
from sidespin_models.strokes.taxonomy import NEGATIVE, PARTS, STROKES, TECHNIQUES, LabelParts, Taxonomy, split

OWN_LABELS = (
    *STROKES,
    NEGATIVE,
    "Forehand",
    "Backhand",
    "Serve",
    "Backhand Flick",
    "Net Play Forehand Drop Shot",
)


def decode(taxonomy, *chances):
    logits = [
        torch.tensor([[chance[value] for value in taxonomy.values(part)]]).log()
        for part, chance in zip(PARTS, chances, strict=True)
    ]
    return dict(zip(taxonomy.labels, PriorDecoder(taxonomy)(logits).exp()[0].tolist(), strict=True))


def test_the_default_table_is_mediaevals():
    assert len(set(STROKES)) == 20
    assert [len(Taxonomy().values(part)) for part in PARTS] == [3, 2, 8]


@pytest.mark.parametrize(
    ("label", "parts"),
    [
        ("Ground Backhand Drive", ("Ground", "Backhand", "Drive")),
        ("Net Play Forehand Drop Shot", ("Net Play", "Forehand", "Drop Shot")),
        ("Forehand", ("", "Forehand", "")),
        ("Backhand Flick", ("", "Backhand", "Flick")),
        (NEGATIVE, (NEGATIVE, "", "")),
    ],
)
def test_labels_split_at_the_hand(label, parts):
    assert split(label) == LabelParts(*parts)


def test_decoding_equals_the_papers_formula():
    types = {"Serve": 0.5, "Offensive": 0.3, "Defensive": 0.2}
    hands = {"Forehand": 0.6, "Backhand": 0.4}
    techniques = dict.fromkeys(["Backspin", "Sidespin", "Topspin", "Flip", "Block"], 0.05)
    techniques |= {"Push": 0.45, "Loop": 0.1, "Hit": 0.2}

    joint = decode(Taxonomy(), types, hands, techniques)

    # Part by part the likeliest is "Serve Forehand Push", which does not exist.
    assert max(joint, key=joint.get) == "Serve Forehand Loop"
    assert joint["Serve Forehand Loop"] == pytest.approx(0.5 * (0.1 / 0.25) * 0.6)
    for label, chance in joint.items():
        kind, hand, technique = split(label)
        allowed = sum(techniques[each] for each in TECHNIQUES[kind])
        assert chance == pytest.approx(types[kind] * techniques[technique] / allowed * hands[hand], rel=1e-5)


def test_a_stroke_with_one_hand_or_none_keeps_its_whole_chance():
    taxonomy = Taxonomy.of([NEGATIVE, "Overhead Forehand Smash"])
    hands, techniques = {"": 0.99, "Forehand": 0.01}, {"": 0.5, "Smash": 0.5}
    joint = decode(taxonomy, {NEGATIVE: 0.3, "Overhead": 0.7}, hands, techniques)
    assert joint == pytest.approx({NEGATIVE: 0.3, "Overhead Forehand Smash": 0.7})


@given(st.sets(st.sampled_from(OWN_LABELS), min_size=1), st.integers(0, 2**31), st.sampled_from([1, 100]))
def test_all_the_chance_lies_on_strokes_that_exist(labels, seed, scale):
    decoder, random = PriorDecoder(Taxonomy.of(labels)), torch.Generator().manual_seed(seed)
    joint = decoder([scale * torch.randn(5, size, generator=random) for size in decoder.sizes]).exp()
    assert joint.shape == (5, len(labels))
    torch.testing.assert_close(joint.sum(dim=1), torch.ones(5), atol=1e-4, rtol=0)
