"""Calls the HTTP service with curl, from a host of a `Network`."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from urllib3 import encode_multipart_formdata

from tests.infra.image.containers import Host, output_of
from tests.servers import eventually

_NUMBERS = {"skating": "scores", "strokes": "probabilities"}


@dataclass(frozen=True)
class Caller:
    host: Host
    token: str
    released: Path
    """The workspace whose champions are served, with new samples and their recorded answers."""

    def check_answers(self, container):
        for sport in _NUMBERS:
            self.check_answer(container, sport)
        refusal = output_of(*self._curl(container, "/metrics", token="wrong"))
        assert "token" in json.loads(refusal)["error"]

    def check_answer(self, container, sport, halfway=lambda: None):
        recorded = json.loads((self.released / "expected.json").read_text())[sport][0]
        video = self.released / "new" / sport / recorded["video"]
        files = {"video": video, "pose": video.with_suffix(".pose.npy")}
        body, kind = encode_multipart_formdata(
            {part: (path.name, path.read_bytes()) for part, path in files.items() if path.exists()}
        )
        command = self._curl(container, f"/predict/{sport}", self.token)
        command += ["--request", "POST", "--upload-file", "-", "--header", f"Content-Type: {kind}"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as curl:
            curl.stdin.write(body[: len(body) // 2])
            halfway()
            answer = json.loads(curl.communicate(body[len(body) // 2 :])[0])
        assert answer.get("version") == 1, answer
        assert answer[_NUMBERS[sport]] == pytest.approx(recorded[_NUMBERS[sport]], abs=0.03)

    def check_that_it_drains(self, replica):
        """Tells it to stop in the middle of an upload."""

        def stop():
            eventually(lambda: 'in_progress{sport="skating"} 1' in self.metrics(replica), seconds=20)
            replica.first_process().terminate()

        self.check_answer(replica, "skating", halfway=stop)
        assert replica.service.process.wait(120) == 0

    def metrics(self, replica):
        return output_of(*self._curl(replica, "/metrics", self.token))

    def _curl(self, container, path, token):
        options = ["--silent", "--show-error", "--noproxy", "*", "--oauth2-bearer", token]
        return self.host.command("curl", *options, f"http://{container.host.address}:8000{path}")
