"""Describes a sport's route in OpenAPI. FastAPI cannot, since the route reads its body itself."""

from typing import Any

from pydantic import BaseModel

from sidespin.inference.schema import item_model, request_columns
from sidespin.interface.columns import Column
from sidespin.interface.sport import Sport
from sidespin.serving.uploads import FORCE
from sidespin_models.interface import Json

_REFUSALS = {
    401: "The token is missing or wrong.",
    403: "The request came from another site's page, or names another host.",
    408: "The upload stalled.",
    413: "The upload is larger than serve.upload_megabytes.",
    422: "The input is bad, or does not look like the sport.",
    500: "The worker failed.",
    503: "There is no champion, or the queue is full.",
    504: "There was no answer within serve.timeout_seconds.",
    507: "The server's disk is full.",
}
_FORMS = {
    "number": "A number.",
    "integer": "A whole number.",
    "date": "YYYY-MM-DD.",
    "time": "Seconds, or mm:ss.",
    "position": "A frame number, or a time with a fraction or as mm:ss.",
}


class ErrorBody(BaseModel, extra="allow"):
    error: str


def responses(sport: Sport) -> dict[int | str, dict[str, Any]]:
    answered = {"model": item_model(sport), "description": "One item of `sidespin predict --json`."}
    refused = {status: {"model": ErrorBody, "description": text} for status, text in _REFUSALS.items()}
    return {200: answered, **refused}  # type: ignore[dict-item]


def request_body(sport: Sport) -> Json:
    file = {"type": "string", "format": "binary"}
    properties = {
        "video": file | {"description": "The video, or a .npy file for a model of precomputed features."},
        **{role: file | {"description": f"Its {ending} file."} for role, ending in sport.sidecars.items()},
        **{column.name: _field(column) for column in request_columns(sport)},
        FORCE: {"type": "boolean", "description": "Answer even what does not look like the sport."},
    }
    schema = {"type": "object", "required": ["video"], "properties": properties}
    return {"required": True, "content": {"multipart/form-data": {"schema": schema}}}


def _field(column: Column) -> Json:
    if column.choices:
        return {"type": "string", "enum": list(column.choices)}
    return {"type": "string", "description": _FORMS.get(column.kind, "Text.")}
