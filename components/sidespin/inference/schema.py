"""What a request may say and what an item holds, for OpenAPI and for MLflow's signature."""

from typing import Any

from pydantic import BaseModel, create_model

from sidespin.interface.columns import Column
from sidespin.interface.sport import Sport


def request_columns(sport: Sport) -> list[Column]:
    """Those of a sheet that a request may have beside its files."""
    return [column for column in sport.labels.COLUMNS if column.role in ("cut", "detail", "aid")]


def item_model(sport: Sport) -> type[BaseModel]:
    """The keys of `Predicted.as_json` for an answered request, with their types."""
    fields: dict[str, Any] = {"video": str}
    for model in (sport.cut, sport.prediction):
        fields |= {name: (field.annotation, field) for name, field in model.model_fields.items()}
    fields |= {"version": int, "seen_in_training": bool}
    if sport.named_by:
        fields["named_by"] = int | None, None
    return create_model(f"{sport.name.capitalize()}Item", **fields)
