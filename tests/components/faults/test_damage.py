import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from sidespin.approval.decisions import approve
from sidespin.compute.session import ray_session
from sidespin.data.dvc import object_key
from sidespin.inference.smoke_test import run_smoke_test
from sidespin.orchestration.runner import run_steps
from sidespin.registry.ledger import read_ledger
from sidespin.runs.context import RunContext
from sidespin.runs.records import CHECKPOINTS, TrainedMember, TrainedModel
from sidespin.steps.ingest import add, remove
from sidespin.steps.pin import pin, pin_evaluation
from sidespin.storage.blobs import BLOBS, fetch_files
from sidespin.storage.feature_cache import feature_path
from sidespin.storage.keys import feature_keys
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.errors import InfrastructureError, SidespinError
from sidespin_models.recipe import Pretrained
from tests.competitions import skating_competition
from tests.servers import eventually
from tests.shortcuts import extracted_here, registered_here, trained_here, workers_here
from tests.workspaces import change_settings


@pytest.fixture(scope="module", autouse=True)
def _one_ray(forks):
    with ray_session():
        yield


def test_a_damaged_cache_entry_is_extracted_again(workspace, cups):
    add(workspace.settings, "skating", cups)
    run = extracted_here(workspace)
    key = feature_path(feature_keys(run.recipe, run.selection.samples)[5])
    intact = run.store.read(key)
    run.store.write(key, intact[:-1] + bytes([intact[-1] ^ 1]))
    assert extracted_here(workspace).state.extracted == 1
    assert len(run.store.read(key)) == len(intact)
    assert run.store.read(key)[-100:] == intact[-100:]


def test_a_damaged_checkpoint_or_member_is_trained_again_to_the_same_weights(workspace, cups):
    add(workspace.settings, "skating", cups)
    run = trained_here(workspace)
    intact, (measured, refit) = run.training, TrainedMember.names(run.store)
    run.store.delete(TrainedModel.key(run.training_key))
    run.store.delete(TrainedMember.key(refit))
    run.store.write(CHECKPOINTS + refit, b"not a checkpoint, though longer than a checksum")
    for sha256 in TrainedMember.load(run.store, measured).files.values():
        run.store.write(BLOBS + sha256, b"damaged")
    assert trained_here(workspace).training.bundle == intact.bundle


def test_a_loss_that_is_not_a_number_gives_an_error_and_no_version(workspace, cups, webhook, caplog):
    add(workspace.settings, "skating", cups)
    run = extracted_here(workspace, overrides=["model.training.rate=1e30"])
    with pytest.raises(SidespinError, match="rate"):
        run_steps(run.settings, run.state)
    assert (TrainedModel.names(run.store), read_ledger(run.store, "skating").entries) == ([], [])
    assert "The skating run failed in train" in webhook[0]
    assert "Resuming" not in caplog.text


@pytest.mark.fresh_smoke_test
def test_a_bundle_that_does_not_reproduce_its_outputs_is_refused(candidate, tmp_path):
    training = extracted_here(candidate).training
    bundle = fetch_files(candidate.store, training.bundle, tmp_path / "bundle")
    smoke_test = fetch_files(candidate.store, training.smoke_test, tmp_path / "probe")
    recorded = json.loads((smoke_test / "probe.json").read_text())
    recorded["answer"]["scores"]["tes"] += 3
    (smoke_test / "probe.json").write_text(json.dumps(recorded))
    with pytest.raises(InfrastructureError, match="differs from the recorded one"):
        run_smoke_test(bundle, smoke_test)


def test_a_file_that_hangs_the_extraction_costs_that_file_only(workspace, tmp_path):
    add(workspace.settings, "skating", [str(skating_competition(tmp_path, 1))])
    settings = change_settings(workspace.folder, compute={"stall_seconds": 4}).settings
    run = RunContext(settings, run_steps(settings, pin(settings, "skating"), ["validate"]))
    hanging = run.selection.samples[3]
    stored = Path(run.store.url(object_key(hanging.files["video"])))
    stored.unlink()
    os.mkfifo(stored)  # Whoever opens it waits for ever.
    assert run_steps(settings, run.state, ["extract"]).extracted == 7
    [row] = run.split_record.left_out
    assert (row.video, "hangs or crashes" in row.reason) == (hanging.video, True)


def test_a_killed_extraction_worker_costs_nothing(workspace, samples):
    workspace = change_settings(
        workspace.folder, skating={"features": {"sound_encoder": None}}, compute={"lanes": 1}
    )
    add(
        workspace.settings, "skating", [str(samples / "skating" / f"synthetic-{number}") for number in (1, 2)]
    )

    def kill_the_worker():
        eventually(lambda: any(workspace.store.entries("features/")))
        for process in psutil.Process().children(recursive=True):
            if "ExtractionWorker" in " ".join(process.cmdline()):
                process.send_signal(signal.SIGKILL)
                killed.append(process.pid)

    killed = []
    threading.Thread(target=kill_the_worker, daemon=True).start()
    state = run_steps(workspace.settings, pin(workspace.settings, "skating"), ["validate", "extract"])
    assert killed
    assert (state.extracted, RunContext(workspace.settings, state).split_record.left_out) == (16, [])


def test_a_full_disk_gives_a_clear_error_and_keeps_nothing_half_written(workspace, cups):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("this machine does not let a process mount a small disk of its own")
    script = """
        mount -t tmpfs -o size=200k tmpfs store
        "$@"; echo "first: $?"; find store -name '.unfinished-*'
        mount -o remount,size=20m store
        "$@"
    """
    adding = [sys.executable, "-m", "sidespin", "add", "skating", *cups]
    line = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *adding]
    finished = subprocess.run(line, cwd=workspace.folder, capture_output=True, text=True)
    assert finished.stdout.splitlines() == [
        "first: 1",
        "48 routines accepted, 0 quarantined. Data version 1 is the newest.",
    ]
    assert "No space left on device" in finished.stderr
    assert "Traceback" not in finished.stderr


def test_a_damaged_training_feature_does_not_block_a_fresh_verdict(candidate):
    run = extracted_here(candidate)
    run.store.write(feature_path(feature_keys(run.recipe, run.split_record.split.train)[0]), b"damaged")
    with workers_here():
        state = run_steps(run.settings, pin_evaluation(run.settings, "skating", 1))
    assert (state.extracted, state.verdict) == (1, "pass")


def test_a_champion_whose_encoder_is_gone_gives_an_inconclusive_verdict(workspace, samples, tmp_path):
    encoder = shutil.copytree(weights_folder(Pretrained(name="timm/resnet18.a1_in1k")), tmp_path / "encoder")
    features = {"video_encoder": str(encoder), "sound_encoder": None}
    workspace = change_settings(workspace.folder, skating={"features": features})
    add(workspace.settings, "skating", [str(samples / "skating" / "synthetic-1")])
    registered_here(workspace)
    approve(workspace.settings, "skating", 1, by="ana", reason="day one", override=True)

    (encoder / "notes.txt").write_text("updated in place")
    remove(workspace.settings, "skating", "synthetic-1")
    add(workspace.settings, "skating", [str(samples / "skating" / "synthetic-2")])
    state = registered_here(workspace)
    assert (state.version, state.verdict) == (2, "inconclusive")
    assert "version 1, cannot be compared" in state.message
