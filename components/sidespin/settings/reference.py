"""Lists the settings with their values and meanings."""

import json
from collections.abc import Iterator
from typing import get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from sidespin.settings import Settings
from sidespin_models.recipe import Pretrained


def listed(section: BaseModel, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Dotted key, value and description."""
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, Pretrained):
            yield prefix + name, "@".join(filter(None, (value.name, value.revision))), field.description or ""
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
