"""Report inputs of made-up answers, judged by the real gate, and a reader of pages."""

import base64
import datetime
from html.parser import HTMLParser
from xml.etree import ElementTree

from sidespin.evaluation.gate import judge
from sidespin.evaluation.results import ChampionResults, EvaluationResults
from sidespin.evaluation.splits import Split
from sidespin.interface.checks import overall
from sidespin.interface.samples import Quarantined
from sidespin.interface.settings import GateSettings
from sidespin.report.inputs import ReportInputs


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(source)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def plot_text(self):
        plots = [base64.b64decode(link.partition(",")[2]) for link in self.links if link.startswith("data:")]
        return " ".join(text for plot in plots for text in ElementTree.fromstring(plot).itertext())


def inputs(sport, train, test, champion=None, seen=0, **more):
    """`champion` answers the same samples as `test`, and has trained on the first `seen`.

    `more` are further results.
    """
    policy = GateSettings()
    unseen = list(range(seen, len(test.samples)))
    results = EvaluationResults(
        samples=test.samples,
        answers=test.answers,
        baseline_answers=sport.baseline(train.samples, test.samples),
        other_baselines=sport.other_baselines(train.samples, test.samples),
        slices=[sport.metrics.slices(sport.parse(sample)) for sample in test.samples],
        champion=champion and ChampionResults(version=2, indices=unseen, answers=champion.answers[seen:]),
        **more,
    )
    checks = judge(results, sport, policy)
    curve = {n: {"train_loss": 1 / n, "validation_loss": 0.3 + 0.8 / n} for n in range(1, 21)}
    bad_row = Quarantined(
        competition=train.samples[0].competition, video="9.mp4", where="labels.csv line 9", reason="No file."
    )
    return ReportInputs(
        sport=sport,
        version=3,
        judged=datetime.datetime(2024, 3, 4, 2, 30, tzinfo=datetime.UTC),
        verdict=overall(checks),
        checks=checks,
        policy=policy,
        overrides=[],
        is_champion=False,
        results=results,
        metrics=sport.metrics.compute(sport.scored(*test)) if test.samples else {},
        split=Split(method="competition", train=train.samples, validation=[], test=test.samples),
        served="The refit on all data is served.",
        track_record=[],
        earlier_uses=dict.fromkeys((one.competition for one in test.samples), 2),
        quarantined=[bad_row],
        held_back={},
        drift={
            "train": dict.fromkeys((one.competition for one in train.samples), 1.0),
            "test": dict.fromkeys((one.competition for one in test.samples), 1.3),
        },
        curves={"measured/first": curve, "refit/first": {1: {"train_loss": 0.9}}, "measured/second": curve},
        lineage={"data_version": "7", "seed": "0"},
        recipe={"model": {"width": 64}},
    )
