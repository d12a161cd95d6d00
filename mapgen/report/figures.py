"""The report's figures of training, stored as data because their sources are deleted with `work/`."""

import logging
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from mapgen.geo import Kind
from mapgen.report.overview import OverviewMap
from mapgen.report.thumbnails import Thumbnail
from mapgen.store.history import TrainingRecord
from mapgen.store.schema import REPORT_FILE, TRAINING_FIGURES_FILE

log = logging.getLogger(__name__)


class TrainingFigures(BaseModel):
    format_version: Literal[1] = 1
    record: TrainingRecord
    repaired: bool = False  # whether training repaired the labels
    thumbnails: list[Thumbnail] = []
    completeness: dict[Kind, list[OverviewMap]] = {}
    translations: list[dict[str, str]] = []  # rows of data URLs, by title
    # In place of the figures, for a folder of release 0.1, which has them only as this part of its report.
    section_html: str = ""

    def write(self, folder: Path) -> None:
        (folder / TRAINING_FIGURES_FILE).write_text(self.model_dump_json(), encoding="utf-8")


def read_training_figures(folder: Path, record: TrainingRecord) -> TrainingFigures:
    """The folder's figures of this training. If they are lost, the record alone still fills the tables."""
    try:
        figures = TrainingFigures.model_validate_json((folder / TRAINING_FIGURES_FILE).read_bytes())
        if figures.record == record:
            return figures
    except FileNotFoundError:
        if section := _section_of_release_0_1(folder / REPORT_FILE):
            return TrainingFigures(record=record, section_html=section)
    except ValidationError as error:
        log.debug("%s", error)
    log.warning("%s is missing or damaged, so the report has no pictures of training.", TRAINING_FIGURES_FILE)
    return TrainingFigures(record=record, repaired=len(record.rounds) > 1)


def _section_of_release_0_1(report: Path) -> str:
    page = report.read_text(encoding="utf-8", errors="replace") if report.is_file() else ""
    _, start, rest = page.partition('<section id="training">')
    body, end, _ = rest.partition("</section>")
    return start + body + end if end else ""
