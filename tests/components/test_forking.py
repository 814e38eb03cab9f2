import os
import signal
import subprocess
import sys

import psutil
import pytest

from sidespin.forking import client, fork_server, python_command
from tests.servers import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

REPORT = """
import os, sys
print("colorsys" in sys.modules, sys.argv[1:], os.getcwd(), os.environ.get("KEPT"), "DROPPED" in os.environ)
sys.exit(sys.stdin.read())
"""
WAIT = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
OWNER = """
import subprocess, sys
from sidespin.forking import fork_server, python_command
with fork_server([]):
    subprocess.run([*python_command(), sys.argv[1]])
"""


@pytest.fixture
def script(tmp_path):
    def write(text):
        (tmp_path / "script.py").write_text(text)
        return str(tmp_path / "script.py")

    return write


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("modules", "forked"), [(["colorsys"], True), (["colorsys", "absent"], False)])
def test_a_fork_acts_as_a_new_interpreter_which_takes_over_if_the_server_fails(
    script, tmp_path, monkeypatch, modules, forked
):
    monkeypatch.setenv("DROPPED", "1")
    with fork_server(modules):
        monkeypatch.delenv("DROPPED")
        line, environment = [*python_command(), script(REPORT), "a b", "é"], os.environ | {"KEPT": "x"}
        done = subprocess.run(line, input="no", env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == f"{forked} ['a b', 'é'] {tmp_path} x False\n"
    assert (done.returncode, done.stderr) == (1, "no\n")
    assert client.ADDRESS not in os.environ


def test_a_crash_costs_only_its_own_process(script):
    with fork_server([]):
        crashed = subprocess.run([*python_command(), script("import os; os.kill(os.getpid(), 9)")])
        assert crashed.returncode == 128 + signal.SIGKILL
        assert subprocess.run([*python_command(), "-m", "this"], capture_output=True).returncode == 0


def test_a_fork_ends_with_its_client(script):
    with fork_server([]), subprocess.Popen([*python_command(), script(WAIT)], stdout=subprocess.PIPE) as stub:
        fork = psutil.Process(int(stub.stdout.readline()))
        assert fork.pid != stub.pid
        stub.kill()
        eventually(lambda: is_gone(fork), seconds=20, pause=0.01)


def test_nothing_outlives_a_killed_owner(script):
    with subprocess.Popen([sys.executable, "-c", OWNER, script(WAIT)], stdout=subprocess.PIPE) as owner:
        fork = int(owner.stdout.readline())
        family = psutil.Process(owner.pid).children(recursive=True)
        assert fork in [process.pid for process in family]
        owner.kill()
        eventually(lambda: all(map(is_gone, family)), seconds=20, pause=0.01)


def test_another_users_server_is_told_nothing(script, monkeypatch):
    with fork_server([]):
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert client.run_forked([script("")]) is None
