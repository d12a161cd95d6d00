"""What the review routes take and give."""

from typing import Annotated, Any, Literal, TypeVar

import shapely
from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mapgen.geo import Kind
from mapgen.reviewing.decisions import Decision, Verdict

Model = TypeVar("Model", bound=BaseModel)

_MAX_BODY_MB = 1

Position = tuple[Annotated[float, Field(ge=-180, le=180)], Annotated[float, Field(ge=-90, le=90)]]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Polygon(_Body):
    type: Literal["Polygon"]
    coordinates: list[Annotated[list[Position], Field(min_length=4)]] = Field(min_length=1)


class LineString(_Body):
    type: Literal["LineString"]
    coordinates: list[Position] = Field(min_length=2)


class Ids(_Body):
    ids: list[str] = Field(min_length=1)


class Undoing(_Body):
    ids: list[str] = Field([], description="Features, each of which loses its latest decision.")
    keys: list[str] = Field([], description="Decisions, even if another has been made on the feature since.")


class Drawing(_Body):
    geometry: Polygon | LineString = Field(discriminator="type")

    @property
    def shape(self) -> shapely.Geometry:
        return shapely.geometry.shape(self.geometry.model_dump())


class Reshaping(Drawing):
    id: str


class StoredDecision(BaseModel):
    key: str
    id: str
    kind: Kind = Field(serialization_alias="class")
    decision: Verdict
    time: str


class Decisions(BaseModel):
    decisions: list[StoredDecision]

    @classmethod
    def of(cls, decisions: list[Decision]) -> "Decisions":
        return cls(
            decisions=[
                StoredDecision(key=d.key, id=d.feature_id, kind=d.kind, decision=d.verdict, time=d.time)
                for d in decisions
            ]
        )


class Delivery(BaseModel):
    """What the files now hold."""

    buildings: int
    roads: int


async def read_body(request: Request, model: type[Model]) -> Model:
    """FastAPI would read a body of any size, and before it checked the token."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY_MB * 10**6:
            raise HTTPException(413, f"The request is over {_MAX_BODY_MB} MB, the limit. Send less at once.")
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "body"
        raise RequestValidationError([{"loc": [place], "msg": fault["msg"]}]) from None


def documented_body(model: type[BaseModel]) -> dict[str, Any]:
    """For the OpenAPI document, in which the schema's own references would lead nowhere."""
    schema = model.model_json_schema()
    if definitions := schema.pop("$defs", None):
        schema["properties"]["geometry"] = {"oneOf": list(definitions.values())}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
