"""What the panel says."""

from __future__ import annotations

from .session import ReviewSession

QUEUES = {
    "new": "Not in the reference map",
    "unconfirmed": "Unconfirmed",
    "uncertain": "Least certain first",
    "outdated": "Decided on an older flight",
    "decided": "Decided, latest first",
}
KINDS = {"": "Both classes", "building": "Buildings", "road": "Roads"}
_STATUS = {"new": "not in the reference map", "unconfirmed": "only in the reference map"}


def subject(session: ReviewSession) -> str:
    reviewer = session.reviewer
    if session.shaping == "draw":
        return "Click each corner in turn, then save. Backspace removes the last."
    if session.is_editing:
        return "Edit with any of QGIS's tools, then save. A deleted feature is rejected."
    if reviewer.feature is None:
        start = "This queue is done." if reviewer.left == 0 else "Next goes to the queue."
        return f"{start} Or select any feature of the review's layers."
    fields = reviewer.feature["properties"]
    area, length, confidence = (fields.get(name) for name in ("area_m2", "length_m", "confidence"))
    facts = [
        fields["class"].capitalize(),
        fields.get("change"),
        fields.get("name"),
        area and f"{area:,.0f} m²",
        length and f"{length:,.0f} m",
        _STATUS.get(fields.get("osm_status")),
        confidence is not None and f"confidence {confidence:.2f}",
        fields.get("review")
        and fields["review"] + (" on an older flight" if fields.get("review_outdated") else ""),
    ]
    return ("Back at the start. " if reviewer.wrapped else "") + ", ".join(
        str(fact) for fact in facts if fact
    )


def remaining(session: ReviewSession) -> str:
    return f"{session.reviewer.left:,} left" + (". Zoom in to see all features" if session.is_thinned else "")
