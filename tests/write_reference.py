"""Writes docs/settings.md from the settings' own descriptions: `python -m tests.write_reference`."""

import tempfile
from pathlib import Path

from sidespin.settings.load import listed
from sidespin.workspace import Workspace

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"

INTRODUCTION = """\
# Settings

Settings stand in the workspace's `sidespin.yaml`, nested by the dots below. `sidespin settings` lists them
with their values. A misspelt key is refused with the nearest right one. Relative folders start at the
workspace.

For one run, `sidespin run SPORT --set key=value` overrides a key of that sport's section (`--set seed=1`) or
of `compute`. Setting a key in a section that is `null` brings the section back, with the profile's values.

Pretrained weights are a name, or `{name: ..., revision: ...}`. A folder of weights starts with `/` or `./`.
Secrets are never settings: see [the environment](commands.md#environment).

The `cuda` column is filled where that profile differs.
"""


def page():
    with tempfile.TemporaryDirectory() as scratch:
        values = {}
        for profile in ("cpu", "cuda"):
            workspace = Workspace.create(Path(scratch, profile), profile)
            rows = listed(workspace.settings)
            values[profile] = {
                key: (value.removeprefix(f"{workspace.folder}/"), text) for key, value, text in rows
            }
    lines, section = [INTRODUCTION.rstrip()], None
    for key, (_, meaning) in (values["cuda"] | values["cpu"]).items():
        cpu, cuda = (f"`{values[name][key][0]}`" if key in values[name] else "" for name in ("cpu", "cuda"))
        head, _, rest = key.partition(".")
        if (title := f"`{head}`" if rest else "Workspace") != section:
            lines += ["", f"## {title}", "", "| Key | Default | `cuda` | Meaning |", "|---|---|---|---|"]
            section = title
        if cuda:
            lines.append(f"| `{rest or key}` | {cpu} | {cuda if cuda != cpu else ''} | {meaning} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
