"""The reference's part of the report's close-ups, stored because a map's folder keeps no reference."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from mapgen.conflate.comparison import Comparison
from mapgen.geo import Window
from mapgen.report.thumbnails import draw_panel
from mapgen.store.schema import REFERENCE_PANELS_FILE

log = logging.getLogger(__name__)


class ReferencePanels(BaseModel):
    format_version: Literal[1] = 1
    is_osm: bool
    # The ground of each close-up, and the reference on it as SVG paths by style.
    close_ups: list[tuple[Window, dict[str, str]]]

    def by_window(self) -> dict[Window, dict[str, dict[str, str]]]:
        """Each close-up's panel, under its title."""
        title = "OpenStreetMap" if self.is_osm else "Reference"
        return {window: {title: paths} for window, paths in self.close_ups}

    def write(self, folder: Path) -> None:
        (folder / REFERENCE_PANELS_FILE).write_text(self.model_dump_json(), encoding="utf-8")


def draw_reference_panels(comparison: Comparison | None, windows: Sequence[Window]) -> ReferencePanels | None:
    if not comparison or not windows or not comparison.reference.count():
        return None
    close_ups = [(own, draw_panel(own, [(comparison.reference, lambda _: "reference")])) for own in windows]
    return ReferencePanels(is_osm=comparison.is_osm, close_ups=close_ups)


def read_reference_panels(folder: Path) -> ReferencePanels | None:
    """None for a folder without them, as of an earlier release. The next comparison draws them again."""
    try:
        return ReferencePanels.model_validate_json((folder / REFERENCE_PANELS_FILE).read_bytes())
    except (OSError, ValidationError) as error:
        log.debug("%s", error)
        return None
