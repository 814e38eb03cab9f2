"""Turns sidespin.yaml and `key=value` overrides into Settings, and lists the settings with their meanings."""

import difflib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, to_jsonable_python

from sidespin.settings import Settings
from sidespin.sports import SPORTS
from sidespin_models.errors import InputError
from sidespin_models.interface import Json
from sidespin_models.recipe import ModelFile, Pretrained


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and reads a key with nothing after it as left out."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} stands twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        node.value = [
            pair for pair in node.value if not (pair[1].value == "" and pair[1].tag.endswith("null"))
        ]
        return super().construct_mapping(node, deep)


def read_settings(path: Path) -> Settings:
    try:
        written = _parse(path.read_text(encoding="utf-8-sig"), str(path)) or {}
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if not isinstance(written, dict):
        raise InputError(f"{path} must hold `key: value` lines, such as `profile: cpu`.")
    return _validated(merged(_defaults(str(written.get("profile", "cpu"))), written), str(path), path.parent)


def with_overrides(settings: Settings, sport: str, overrides: Sequence[str]) -> Settings:
    """Apply `key=value` overrides. A key is the sport's (`model.epochs`) or starts with `compute`."""
    values = settings.model_dump()
    for override in overrides:
        key, change = assignment(override, "The override", "seed=1")
        path = key.removeprefix(f"{sport}.").split(".")
        # A run that could loosen its own gate would need no --override to be promoted.
        if path[0] == "gate" or (path[0] != "compute" and path[0] in Settings.model_fields):
            raise InputError(f"A {sport} run cannot override {key}. Change it in sidespin.yaml.")
        for name in reversed(path if path[0] == "compute" else [sport, *path]):
            change = {name: change}
        values = merged(values, change, _defaults(settings.profile))
    return _validated(values, "The overrides", Path.cwd())


def assignment(text: str, kind: str, example: str) -> tuple[str, Any]:
    """The key and the value of `key=value`, where the value is YAML."""
    key, equals, value = text.partition("=")
    if not equals or not value.strip():
        raise InputError(f"{kind} {text!r} must read key=value, such as {example}.")
    return key.strip(), _parse(value, f"{kind} {text!r}")


def merged(
    base: Mapping[str, Any], changes: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> Json:
    """A change inside a section that `base` has switched off starts from that section in `defaults`."""
    result = dict(base)
    for key, value in changes.items():
        default = (defaults or {}).get(key)
        section = default if base.get(key) is None else base[key]
        if isinstance(value, Mapping) and isinstance(section, Mapping):
            value = merged(section, value, default if isinstance(default, Mapping) else None)
        result[key] = value
    return result


def _defaults(profile: str) -> Json:
    sections = {name: sport.profiles.get(profile, {}) for name, sport in SPORTS.items()}
    return merged(Settings().model_dump(), sections)


def listed(section: BaseModel, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Dotted key, value and description."""
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, Pretrained):
            yield prefix + name, "@".join(filter(None, (value.name, value.revision))), field.description or ""
        elif isinstance(value, ModelFile):
            yield prefix + name, value.name, field.description or ""
        elif isinstance(value, BaseModel):
            yield from listed(value, f"{prefix}{name}.")
        else:
            text = value if isinstance(value, str) else json.dumps(to_jsonable_python(value))
            yield prefix + name, text, field.description or ""


def described(section: type[BaseModel] = Settings, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every setting and section, by dotted key."""
    for name, field in section.model_fields.items():
        yield prefix + name, field
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from described(kind, f"{prefix}{name}.")


def _parse(text: str, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line} is not valid YAML: {error.problem}. Indent with spaces.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{source} holds characters that YAML does not allow. Save it as UTF-8.") from error


def _validated(values: Json, source: str, folder: Path) -> Settings:
    try:
        return Settings.model_validate(values, context={"folder": folder})
    except ValidationError as error:
        raise InputError("\n".join(f"{source}: {explained(fault)}" for fault in error.errors())) from None


def explained(fault: ErrorDetails) -> str:
    key = ".".join(str(part) for part in fault["loc"])
    if fault["type"] != "extra_forbidden":
        return f"{key} is not valid: {fault['msg'].removeprefix('Value error, ')}."
    return no_such_setting(key, [name for name, _ in described()])


def no_such_setting(key: str, known: Sequence[str]) -> str:
    parent, _, leaf = key.rpartition(".")
    siblings = {name.rpartition(".")[2]: name for name in known if name.rpartition(".")[0] == parent}
    misspelt = [siblings[name] for name in difflib.get_close_matches(leaf.lower(), siblings, cutoff=0.7)]
    misplaced = [name for name in known if name.endswith(f".{leaf}")]
    nearest = misspelt or difflib.get_close_matches(key, misplaced or known, cutoff=0)
    return f"there is no setting {key}. Did you mean {nearest[0]}?"
