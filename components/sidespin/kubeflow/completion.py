"""Tells whether a run reached its end, by a record that its last task leaves in the store.

The state that Kubeflow gives an exit task does not tell. A pod that is killed leaves it at RUNNING, as does a
quiet night, and a failed try can leave it at FAILED although the retry succeeded.
"""

import json
import logging
import time

from sidespin.hashing import digest
from sidespin.kubeflow.runtime import retried
from sidespin.notifications import WEBHOOK, notify
from sidespin.storage import open_store
from sidespin.storage.base import Store
from sidespin.storage.records import Record
from sidespin_models.errors import InfrastructureError

log = logging.getLogger(__name__)

_KEPT_SECONDS = 7 * 24 * 3600


class Completion(Record, folder="runs/kubeflow", rebuildable=True):
    """Named by the run's id. The exit task leaves it there, because it may itself be tried again."""


def record_completion(settings: str, run_id: str) -> None:
    store = _store(settings)
    for entry in list(store.entries(f"{Completion.FOLDER}/")):
        if time.time() - entry.changed > _KEPT_SECONDS:
            store.delete(entry.key)
    Completion().save(store, digest(run_id))


def notify_unless_completed(settings: str, pipeline: str, run_id: str) -> None:
    """Raises only if the notice is still owed: Kubeflow starts a failed exit task again."""
    try:
        if retried(lambda: Completion.find(_store(settings), digest(run_id))):
            return
        notice = f"The Kubeflow pipeline {pipeline} failed or was stopped, in the run {run_id}."
    except Exception as error:  # Whatever it is, it has probably ended the run too.
        notice = f"The Kubeflow pipeline {pipeline} cannot read its store, in the run {run_id}: {error}"
    log.warning("%s", notice)
    retried(lambda: _deliver(notice))


def _deliver(notice: str) -> None:
    if not notify(notice):
        raise InfrastructureError(f"The failure notice was not delivered. Check {WEBHOOK} in the Secret.")


def _store(settings: str) -> Store:
    """The other settings are not parsed, since a fault in them may be what has to be reported."""
    return open_store(json.loads(settings)["store"])
