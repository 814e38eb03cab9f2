"""One Ray Train worker. The workers of a lane share each batch, and lanes train members side by side."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import distributed

from sidespin.runs.context import RunContext
from sidespin.runs.records import TrainedMember
from sidespin.training.assembly import commit_training
from sidespin.training.members import fetch_member, fits_of, member_name, train_member, training_data
from sidespin_models.training.context import TrainContext


def work(run: RunContext, members: Sequence[str], rank: int, size: int, device: torch.device) -> None:
    workers = run.plan.compute.workers
    lane, lanes = rank // workers, size // workers
    session = TrainContext(device, distributed.new_subgroups(workers)[0] if workers > 1 else None)
    data_by_fit = {fit: training_data(run, fit) for fit in fits_of(run)}

    for member in _dealt(members, lanes)[lane]:
        with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
            measured = None
            for fit, data in data_by_fit.items():
                name = member_name(run, fit, member)
                finished = fetch_member(run, name, Path(scratch, fit))
                _meet(session)
                if finished is None:
                    data = replace(data, measured=measured)
                    train_member(run, fit, member, data, session, Path(scratch, "out", fit))
                    _meet(session)
                    finished = fetch_member(run, name, Path(scratch, fit))
                measured = finished

    # The lane that finishes last builds the bundle, so that none waits for another.
    finished_members = TrainedMember.names(run.store, f"{run.training_key}/")
    if session.is_rank_zero and len(finished_members) == len(members) * len(data_by_fit):
        commit_training(run, members, data_by_fit, device)


def _dealt(members: Sequence[str], lanes: int) -> list[list[str]]:
    """Deal the members, which come slowest first, back and forth so that the lanes' loads are alike."""
    order = [*range(lanes), *reversed(range(lanes))]
    hands: list[list[str]] = [[] for _ in range(lanes)]
    for index, member in enumerate(members):
        hands[order[index % len(order)]].append(member)
    return hands


def _meet(session: TrainContext) -> None:
    """A lane's workers must agree on what the store holds, so they look while their leader does not write."""
    if session.group is not None:
        distributed.barrier(session.group)
