"""Containers without an engine: buildah gives each its files and user, and a network namespace its address.

Their network has no way out. As under Docker, each finds a name server at 127.0.0.11.
"""

import os
import secrets
import subprocess
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from sidespin.services.process import Service

IMAGE = "sidespin-test"
USER = 1000
HOME = "/home/sidespin"

_SUBNET = "10.200.0"
_NAME_SERVER = "127.0.0.11"


def output_of(*command):
    finished = subprocess.run(
        list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout.strip()


@dataclass(frozen=True)
class Host:
    """A place in a `Network`."""

    name: str
    address: str
    namespace: str
    folder: Path

    def command(self, *arguments):
        return ["nsenter", f"--net=/run/netns/{self.namespace}", *map(str, arguments)]


@dataclass
class Container:
    variables: dict[str, str] = field(default_factory=dict)
    volumes: list[str] = field(default_factory=list)
    """As `source:target`, or `source:target:ro`."""
    options: list[str] = field(default_factory=list)
    host: Host | None = None
    """Without one, it shares this machine's network."""
    service: Service | None = None

    def __enter__(self):
        self.name = f"sidespin-{secrets.token_hex(4)}"
        names = [f"--dns={_NAME_SERVER}"] if self.host else []
        output_of("buildah", "from", "--pull-never", f"--name={self.name}", *names, IMAGE)
        return self

    def __exit__(self, *exception):
        if self.service:
            self.service.stop()
        output_of("buildah", "rm", self.name)

    def command(self, *arguments):
        command = ["buildah", "run", "--isolation=chroot", "--network=host", *self.options]
        command += [f"--env={name}={value}" for name, value in self.variables.items()]
        command += [f"--volume={volume}" for volume in self.volumes]
        inside = [self.name, "--", "env", *arguments]  # buildah itself would not search a changed PATH.
        if self.host is None:
            return command + inside
        command.append(f"--hostname={self.host.name}")
        command += ["--no-hosts", f"--volume={self.host.folder}/hosts:/etc/hosts:ro"]
        return self.host.command(*command, *inside)

    def run(self, *arguments):
        return output_of(*self.command(*arguments))

    def start(self, arguments, health_check):
        """Returns once the second command, run in the container, succeeds."""

        def is_healthy():
            with (self.host.folder / "health.log").open("wb") as log:
                if subprocess.run(self.command(*health_check), stdout=log, stderr=log).returncode == 0:
                    return True
            with suppress(subprocess.TimeoutExpired):
                self.service.process.wait(3)  # Each check costs CPU time that the start needs.
            return False

        log = self.host.folder / "container.log"
        self.service = Service(self.host.name, self.command(*arguments), os.environ, log, is_healthy)
        self.service.launch()
        self.service.wait_until_ready()

    def first_process(self):
        """The one that an engine would signal, as opposed to buildah's own."""
        family = psutil.Process(self.service.process.pid).children(recursive=True)
        return next(process for process in family if not process.cmdline()[0].startswith("buildah"))


class Network(ExitStack):
    """A bridge, and the hosts on it. All that was entered into it ends with it."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.count = folder, 0

    def __enter__(self):
        super().__enter__()
        (self.folder / "names").mkdir()
        self.switch = self._namespace()
        output_of("ip", "-n", self.switch, "link", "add", "name", "bridge0", "up", "type", "bridge")
        return self

    def join(self, name):
        """Several hosts may share a name. Each also gets one of its own."""
        self.count += 1
        own_name, port = f"{name.partition('.')[0]}-{self.count}", f"port{self.count}"
        address, namespace = f"{_SUBNET}.{self.count + 1}", self._namespace()
        host = Host(own_name, address, namespace, self.folder / own_name)
        cable = ["type", "veth", "peer", "name", "eth0", "netns", namespace]
        output_of("ip", "-n", self.switch, "link", "add", "name", port, "master", "bridge0", "up", *cable)
        for setting in (
            "link set lo up",
            "link set eth0 up",
            f"address add {address}/24 dev eth0",
            f"route add default via {_SUBNET}.1",  # Nobody is there. Ray learns its address from this route.
        ):
            output_of("ip", "-n", namespace, *setting.split())

        host.folder.mkdir()
        (host.folder / "hosts").write_text(f"127.0.0.1 localhost\n{address} {host.name}\n")
        (self.folder / "names" / host.name).write_text(f"{address} {name} {host.name}\n")
        name_server = ["dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"]
        name_server += [f"--listen-address={_NAME_SERVER}", "--bind-interfaces"]
        name_server += ["--local=/#/", f"--hostsdir={self.folder}/names"]
        self.enter_context(
            Service("dnsmasq", host.command(*name_server), os.environ, host.folder / "dnsmasq.log")
        )
        return host

    def _namespace(self):
        name = f"sidespin-{secrets.token_hex(4)}"
        output_of("ip", "netns", "add", name)
        self.callback(output_of, "ip", "netns", "delete", name)
        return name
