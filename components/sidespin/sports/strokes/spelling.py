"""Tells a mistyped stroke label from a class of the user's own."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from sidespin.sheets.grid import squash
from sidespin.sheets.mediaeval import UNLABELLED
from sidespin_models.strokes.taxonomy import HANDS, NEGATIVE, STROKES, split

TABLE_WORDS = {word for label in STROKES for word in label.split()}
RACKET_WORDS = TABLE_WORDS | {
    NEGATIVE, UNLABELLED, "Approach", "Attack", "Banana", "Chip", "Chop", "Clear", "Counter", "Cross", "Cut",
    "Dink", "Drive", "Drop", "Fast", "Flat", "Flick", "Ground", "Half", "Hook", "Kick", "Kill", "Left", "Let",
    "Lift", "Lob", "Long", "Net", "Overhead", "Pendulum", "Pull", "Punch", "Receive", "Return", "Reverse",
    "Right", "Service", "Short", "Shot", "Slice", "Slow", "Smash", "Spin", "Stroke", "Underspin", "Volley",
}  # fmt: skip
"""Spelt right for certain. They decide which of two similar words is the slip, however often it is made."""
OTHER_WORDS = {squash(word) for word in (
    # English
    "Ace", "Attacking", "Back", "Backside", "Backswing", "Ball", "Center", "Centre", "Corner", "Defence",
    "Defense", "Driven", "Fault", "Flight", "Float", "High", "Hold", "Light", "Lost", "Low", "Miss", "Nospin",
    "Not", "Offence", "Offense", "Out", "Overhand", "Pass", "Round", "Rush", "Serving", "Set", "Side",
    "Slide", "Spike", "Top", "Twist", "Underhand",
    # French
    "Amorti", "Banane", "Bloc", "Contre", "Coup", "Coupé", "Court", "Courte", "Croisé", "Défensif", "Droit",
    "Droite", "Latéral", "Lifté", "Lobé", "Longue", "Offensif", "Plat", "Pousse", "Poussette", "Retour",
    "Revers", "Slicé", "Smashé", "Volée",
    # German, Dutch, Italian, Polish, Spanish and Swedish
    "Blok", "Bloque", "Corto", "Corta", "Defensiv", "Defensivo", "Defensiva", "Derecha", "Derecho",
    "Konter", "Offensiv", "Offensivo", "Ofensivo", "Ofensiva", "Revés", "Servicio", "Servizio", "Stop",
    "Stopp", "Bekhend", "Forhend", "Volea", "Voorhand", "Vorhand",
)}  # fmt: skip
"""True words that lie close to a racket word or to each other. They are never slips, and correct none."""
STANDARD_SPELLING = {squash(label): label for label in (*STROKES, *HANDS, NEGATIVE)}


def canonical(label: str) -> str:
    """One spelling for any letter case, spacing, hyphens and underscores. A label of no words is none."""
    if not squash(label):
        return UNLABELLED
    words = re.split(r"[\s_-]+", label)
    return STANDARD_SPELLING.get(squash(label)) or " ".join(word.capitalize() for word in words if word)


def mistakes(counts: Mapping[str, int], classes: Sequence[str] | None) -> dict[str, str]:
    """For each label that must not become a class, the nearest one that may."""
    if classes is not None:
        return _outside(counts, [canonical(name) for name in classes])
    meant = _corrected(counts)
    tally: Counter[str] = Counter()
    for label, count in counts.items():
        tally[meant[label]] += count
    if _follows_table(tally):
        return _outside([label for label in counts if not _is_coarser(label, tally)], (*STROKES, NEGATIVE))
    usual = _usual_forms(tally)
    return {label: usual[meant[label]] for label in counts if usual[meant[label]] != label}


def _outside(labels: Iterable[str], valid: Collection[str]) -> dict[str, str]:
    return {label: _nearest(label, valid) for label in labels if label not in valid}


def _nearest(text: str, candidates: Iterable[str]) -> str:
    return difflib.get_close_matches(text, list(candidates), n=1, cutoff=0)[0]


def _corrected(counts: Mapping[str, int]) -> dict[str, str]:
    """Each label, with every word that is a slip of a known or a commoner word put right."""
    uses: Counter[str] = Counter()
    for label, count in sorted(counts.items()):
        uses.update(dict.fromkeys(label.split(), count))
    trusted = set(RACKET_WORDS)
    corrections = {}
    for word, _ in uses.most_common():
        is_true = word in trusted or squash(word) in OTHER_WORDS
        near = [] if is_true else [other for other in trusted if _is_slip(word, other)]
        originals = [other for other in near if _is_meant(word, other, uses, counts)]
        if originals:
            corrections[word] = _nearest(word, [other for other in originals if other in uses] or originals)
        else:
            trusted.add(word)
    return {label: canonical(" ".join(corrections.get(w, w) for w in label.split())) for label in counts}


def _is_meant(word: str, original: str, uses: Counter[str], labels: Collection[str]) -> bool:
    """Whether a word is likelier a slip of one that looks like it than a word in its own right."""
    if any({word, original} <= set(label.split()) for label in labels):
        return False
    if original not in RACKET_WORDS:
        return uses[original] >= 3 * uses[word]
    if original in uses:
        return True
    # With the original not in use, a near word is likely a true one. These two kinds of slip make none.
    if original in (*HANDS, NEGATIVE, UNLABELLED):
        return _within_edits(word, original, 1)
    return len(word) > 5 and sorted(word) == sorted(original) and _within_edits(word, original, 1)


def _is_slip(word: str, original: str) -> bool:
    """One wrong, missing, extra or swapped letter; two in a long word that starts right."""
    # In `Zone1`, `A`, `FHL` or a Chinese word, one character is the whole difference between two classes.
    if not (original.isalpha() and original.istitle() and (len(original) > 3 or original in RACKET_WORDS)):
        return False
    allowed = 2 if len(original) > 6 and word[0] == original[0] else 1
    return len(word) > 2 and _within_edits(word.casefold(), original.casefold(), allowed)


def _within_edits(one: str, other: str, edits: int) -> bool:
    while one and other and one[0] == other[0]:
        one, other = one[1:], other[1:]
    if not one or not other:
        return len(one) + len(other) <= edits
    rests = [(one[1:], other), (one, other[1:]), (one[1:], other[1:])]
    if one[:2] == other[:2][::-1]:
        rests.append((one[2:], other[2:]))
    return edits > 0 and any(_within_edits(*rest, edits - 1) for rest in rests)


def _follows_table(tally: Counter[str]) -> bool:
    """Whether most strokes are named in the manner of the 20-class table, forbidden ones included."""
    alike = sum(n for label, n in tally.items() if all(split(label)) and set(label.split()) <= TABLE_WORDS)
    return any(label in STROKES for label in tally) and 2 * alike > tally.total() - tally[NEGATIVE]


def _is_coarser(label: str, others: Iterable[str]) -> bool:
    """Whether a label stands for several of the table's that nobody tells apart, like `Serve`."""
    words = set(label.split())
    in_table, in_use = (any(words < set(each.split()) for each in labels) for labels in (STROKES, others))
    return in_table and not in_use


def _usual_forms(tally: Counter[str]) -> dict[str, str]:
    """Each label, or the commoner one that it is a respacing, a reordering or a fragment of."""
    complete = [label for label in tally if all(split(label))]
    three_parts_expected = sum(tally[label] for label in complete) > 0.8 * (tally.total() - tally[NEGATIVE])
    first_seen: dict[str, str] = {}
    usual = {}
    for label in sorted(tally, key=lambda label: (-tally[label], label not in complete, label)):
        words = label.split()
        keys = squash(label), " ".join(_in_order(words))
        usual[label] = first_seen.get(keys[0]) or first_seen.get(keys[1]) or label
        first_seen |= dict.fromkeys(keys, usual[label])
        wholes = [other for other in complete if set(words) < set(other.split())]
        if three_parts_expected and wholes and label not in complete:
            usual[label] = max(wholes, key=lambda other: (tally[other], other))
    return usual


def _in_order(words: Sequence[str]) -> list[str]:
    """The same for labels that differ only in the place of the hand. The others' order may matter."""
    if sum(word in HANDS for word in words) != 1:
        return list(words)
    return sorted(words, key=lambda word: word not in HANDS)
