"""The signature of a sport's MLflow model."""

from typing import Any

from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType, Array, Map, Object, Property

from sidespin.inference.schema import item_model, request_columns
from sidespin.interface.sport import Sport
from sidespin_models.interface import Json

_SCALARS = {
    "string": DataType.string,
    "number": DataType.double,
    "integer": DataType.long,
    "boolean": DataType.boolean,
}
_TEXT = ("text", "choice", "date")
_IN_EVERY_ITEM = ("video", "seen_in_training")


def signature_of(sport: Sport) -> ModelSignature:
    # No MLflow type takes both 90 and 90.5, let alone "1:30", and a mismatch fails the whole batch in
    # MLflow's words. So numbers and times are left to the loader, which reads them as a sheet's cells.
    inputs = [
        ColSpec("string" if column.kind in _TEXT else AnyType(), column.name, required=False)
        for column in request_columns(sport)
    ]
    item = item_model(sport).model_json_schema()
    outputs = [
        ColSpec(_type_of(schema, item.get("$defs", {})), name, required=name in _IN_EVERY_ITEM)
        for name, schema in item["properties"].items()
    ]
    return ModelSignature(
        Schema([ColSpec("string", "video"), *inputs]),
        Schema([*outputs, ColSpec("string", "error", required=False)]),
        ParamSchema([ParamSpec("force", "boolean", False)]),
    )


def _type_of(schema: Json, definitions: Json) -> Any:
    """MLflow's type for a JSON schema from pydantic."""
    if "$ref" in schema:
        return _type_of(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:  # The other is null.
        return _type_of(schema["anyOf"][0], definitions)
    if schema["type"] == "array":
        return Array(_type_of(schema.get("items") or schema["prefixItems"][0], definitions))
    if "properties" in schema:
        required = schema.get("required", [])
        return Object(
            [
                Property(name, _type_of(part, definitions), name in required and "anyOf" not in part)
                for name, part in schema["properties"].items()
            ]
        )
    if schema["type"] == "object":
        return Map(_type_of(schema["additionalProperties"], definitions))
    return _SCALARS[schema["type"]]
