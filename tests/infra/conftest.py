import json

import pytest

from tests.infra.stack import compose_config, new_stack

collect_ignore = ["image"]  # For `make image-test`, which names it.


@pytest.fixture
def stack(tmp_path):
    return new_stack(tmp_path)


@pytest.fixture
def services(stack):
    finished = compose_config(stack)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)["services"]
