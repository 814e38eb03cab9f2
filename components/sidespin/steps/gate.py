"""Judges an evaluation by the gate's policy."""

from sidespin.gate.checks import judge
from sidespin.gate.verdict import overall
from sidespin.settings import Settings
from sidespin.steps.records import Evaluation, Judgement
from sidespin.steps.run import Run
from sidespin.steps.ticket import Ticket


def gate(settings: Settings, ticket: Ticket) -> Ticket:
    run = Run(settings, ticket)
    judgement = Judgement.find(run.store, run.judgement_name)
    if judgement is None:
        contest = Evaluation.load(run.store, run.evaluation_name).contest
        checks = judge(contest, run.sport.scoring(), run.pinned.gate)
        judgement = Judgement(verdict=overall(checks), checks=checks).commit(run.store, run.judgement_name)
    return ticket.updated(verdict=judgement.verdict)
