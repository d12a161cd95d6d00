"""Which tags make a building or a road, and how wide a road is drawn."""

from collections.abc import Mapping
from typing import Annotated, TypeVar

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from mapgen.config.base import Settings

T = TypeVar("T")

# An entry is `key` or `key=value`. The longer form wins, so `tunnel=no` can undo `tunnel`.
TagTable = dict[str, bool]
Width = Annotated[float, Field(ge=0, le=60)]


class LabelRules(Settings):
    """A recipe overrides each table entry by entry: the entries that it leaves out keep their defaults."""

    buildings: TagTable = Field(
        default={
            "building": True,
            "building=no": False,
            "building=demolished": False,
            "building=destroyed": False,
            "building=razed": False,
            "building=proposed": False,
        }
    )
    hidden_buildings: TagTable = Field(
        default={"location=underground": True, "location=underwater": True, "building=underground": True}
    )
    # By the value of `highway`, but for `alley`, which is highway=service with service=alley.
    # A class that is not listed, or has a width of 0, is not drawn.
    road_widths_m: dict[str, Width] = Field(
        default={
            "motorway": 14.0,
            "trunk": 12.0,
            "primary": 12.0,
            "secondary": 10.0,
            "tertiary": 9.0,
            "residential": 7.0,
            "unclassified": 7.0,
            "living_street": 6.0,
            "motorway_link": 6.0,
            "trunk_link": 6.0,
            "primary_link": 6.0,
            "secondary_link": 6.0,
            "tertiary_link": 6.0,
            "alley": 4.0,
            "service": 4.0,
            "track": 3.0,
        }
    )
    # Real, but not required in a map.
    optional_roads: dict[str, bool] = Field(default={"service": True, "track": True})
    hidden_roads: TagTable = Field(
        default={"tunnel": True, "tunnel=no": False, "location=underground": True, "area=yes": True}
    )
    lane_width_m: Annotated[Width, Field(gt=0)] = 3.5
    # For lines without OSM's tags, such as a county's centrelines.
    untagged_width_m: Annotated[Width, Field(gt=0)] = 7.0
    # For a layer without OSM's tags: the column that holds each row's class, if it is not a usual one.
    class_column: str | None = None
    # What a value of a class column means: `building`, `road`, a key of `road_widths_m`, or `ignore`.
    classes: dict[Annotated[str, BeforeValidator(str)], str] = Field(default={})

    @field_validator("classes")
    @classmethod
    def _known_meanings(cls, classes: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        tidy = {value.strip().lower(): meaning.strip().lower() for value, meaning in classes.items()}
        known = {"building", "road", "ignore", *info.data.get("road_widths_m", ())}
        if unknown := sorted(set(tidy.values()) - known):
            raise ValueError(
                f"`{unknown[0]}` must be building, road, ignore or a key of labels.road_widths_m"
            )
        return tidy

    @field_validator("buildings", "hidden_buildings", "road_widths_m", "optional_roads", "hidden_roads")
    @classmethod
    def _keep_other_entries(cls, entries: dict[str, T], info: ValidationInfo) -> dict[str, T]:
        defaults: dict[str, T] = cls.model_fields[str(info.field_name)].default
        return defaults | {_tidy(name): value for name, value in entries.items()}

    @property
    def building_keys(self) -> tuple[str, ...]:
        """The tag keys that can make a building."""
        return tuple(sorted({entry.partition("=")[0] for entry, drawn in self.buildings.items() if drawn}))


def matches(table: TagTable, tags: Mapping[str, str]) -> bool:
    """Whether the table says true for any of the tags."""
    return any(table.get(f"{key}={value.lower()}", table.get(key)) for key, value in tags.items())


def _tidy(entry: str) -> str:
    return "=".join(part.strip() for part in entry.lower().split("=", 1)).removesuffix("=*")
