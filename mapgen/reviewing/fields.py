"""The fields of the features that decisions make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mapgen.conflate.comparison import MAPPED, NEW
from mapgen.geo import Feature, Value
from mapgen.reviewing.decisions import Decision
from mapgen.reviewing.working_copy import is_unconfirmed
from mapgen.store.schema import FOUND_FIELDS, STATUS_FIELDS, TAG_FIELDS


@dataclass(frozen=True)
class Context:
    """What a decision's effect depends on, apart from the features around it."""

    is_compared: bool
    is_outdated: bool


def review_fields(decision: Decision, context: Context) -> dict[str, Value]:
    return {"review": decision.review, "review_outdated": context.is_outdated}


def decided_fields(decision: Decision, context: Context, superseded: Sequence[Feature]) -> dict[str, Value]:
    """For the decision's own shape. Its status is that of what it supersedes, the closest match first.

    So it follows today's reference, and not the one that the reviewer saw.
    """
    kind = decision.kind
    fields = {name: decision.properties.get(name) for name in FOUND_FIELDS[kind]}
    fields |= {"id": decision.feature_id, "class": kind}
    fields |= {"image_id": decision.image_id, "image_date": decision.image_date}
    if context.is_compared:
        referenced = (f for f in superseded if is_unconfirmed(f) or f.properties.get("osm_status") == MAPPED)
        status: Mapping[str, Value] = {"osm_status": NEW}
        if match := next(referenced, None):
            status = match.properties | {"osm_status": MAPPED}
        elif superseded:
            status = superseded[0].properties
        fields |= {name: status.get(name) for name in (*STATUS_FIELDS, *TAG_FIELDS[kind])}
    return fields | review_fields(decision, context)
