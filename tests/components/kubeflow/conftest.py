from types import SimpleNamespace

import pytest
from kfp.dsl import pipeline_task


@pytest.fixture(autouse=True)
def _quick_compilation(monkeypatch):
    """kfp reads the source of the whole stack to name a caller, which under pytest takes seconds a task."""
    frames = [(None, None, None, "a caller")] * 2
    monkeypatch.setattr(pipeline_task, "inspect", SimpleNamespace(stack=lambda: frames))
