"""Does what `docker compose` would with the stack's own file, as `docker-compose config` has resolved it."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from tests.infra.image.containers import USER, Container, Network, output_of
from tests.servers import ROOT, program

# Other makers' images are not pulled. conda-forge's builds of their programs run in our image instead, and
# these lines do what the images' own entrypoints do.
_POSTGRES = """
export PGDATA=/var/lib/postgresql/data
echo "$POSTGRES_PASSWORD" > /tmp/password
initdb --no-sync --username=postgres --pwfile=/tmp/password --auth-local=trust --auth-host=scram-sha-256
echo 'host all all all scram-sha-256' >> $PGDATA/pg_hba.conf
pg_ctl start --wait --options="-h ''"
psql --username=postgres --set=ON_ERROR_STOP=1 --file=/docker-entrypoint-initdb.d/databases.sql
pg_ctl stop --wait
exec postgres -F -h '*'
"""
_STAND_INS = {
    "postgres": ("postgres", "servers", ["sh", "-ec", _POSTGRES]),
    "chrislusf/seaweedfs": ("weed", "servers", ["weed", "-logtostderr"]),
    "nginx": ("nginx", "proxy", []),
}


@dataclass
class Compose:
    services: dict
    network: Network
    volumes: dict[str, Path]
    """The folders of the named volumes. Others are made when they are first mounted."""
    containers: dict[str, list[Container]] = field(default_factory=dict)

    def up(self, name, scale=1):
        """Starts what it depends on first. Returns its replicas once they are healthy, or have succeeded."""
        service, replicas = self.services[name], self.containers.setdefault(name, [])
        while len(replicas) < scale:
            for need in service.get("depends_on", {}):
                self.up(need)
            container, command = self._create(name)
            if "healthcheck" in service:
                _, *check = service["healthcheck"]["test"]
                container.start(command, check)
            else:
                container.run(*command)
            replicas.append(container)
        return replicas

    def run(self, name, *arguments, volumes=()):
        container, _ = self._create(name)
        container.volumes += volumes
        return container.run(*self.services[name]["entrypoint"], *arguments)

    def _create(self, name):
        service = self.services[name]
        variables = {key: value for key, value in service.get("environment", {}).items() if value is not None}
        container = Container(variables, host=self.network.join(name))
        command = [*(service.get("entrypoint") or []), *(service.get("command") or [])]
        if service["image"] != "sidespin":
            executable, tools, entrypoint = _STAND_INS[service["image"].partition(":")[0]]
            prefix = Path(program(executable, ROOT / ".tools" / tools / "bin")).resolve().parent.parent
            container.volumes.append(f"{prefix}:{prefix}:ro")
            container.variables["PATH"] = f"{prefix}/bin:/usr/bin:/bin"
            command = entrypoint + command
        if "user" in service:
            container.options.append(f"--user={service['user']}")
        self.network.enter_context(container)
        for volume in service.get("volumes", []):
            source = self._volume(volume, container) if volume["type"] == "volume" else volume["source"]
            container.volumes.append(
                f"{source}:{volume['target']}" + (":ro" if volume.get("read_only") else "")
            )
        return container, command

    def _volume(self, volume, container):
        """As under Docker, it starts as a copy of the image's folder, with its owner."""
        name = volume["source"]
        if name not in self.volumes:
            folder = self.volumes[name] = self.network.folder / f"volume-{name}"
            original = Path(output_of("buildah", "mount", container.name) + volume["target"])
            if original.exists():
                output_of("cp", "-a", original, folder)
            else:  # It is in another maker's image.
                folder.mkdir()
                shutil.chown(folder, USER)
        return self.volumes[name]
