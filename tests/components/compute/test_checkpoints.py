import hashlib
import tracemalloc
from types import SimpleNamespace

from sidespin.runs.records import CHECKPOINTS
from sidespin.training.members import Checkpointer


def test_a_checkpoint_reaches_the_store_and_comes_back_without_being_held_in_memory(workspace, tmp_path):
    content = bytes(range(256)) * 2**16
    (tmp_path / "saved").write_bytes(content)
    checkpointer = Checkpointer(SimpleNamespace(store=workspace.store), "member")
    assert checkpointer.fetch(tmp_path / "fetched") is None
    tracemalloc.start()
    checkpointer.save(tmp_path / "saved")
    fetched = checkpointer.fetch(tmp_path / "fetched")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fetched.read_bytes() == content and peak < len(content) / 10
    assert workspace.store.read(CHECKPOINTS + "member") == hashlib.sha256(content).digest() + content
