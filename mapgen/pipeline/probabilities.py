"""`--probabilities`: the raster of a job, from the answers that its cells left."""

from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mapgen.batch.job import CellJob
from mapgen.errors import OutputError
from mapgen.geo import KINDS, Window
from mapgen.imagery.mosaic import Mosaic
from mapgen.inference.answers import answer_keys, decode_answer
from mapgen.inference.windows import read_extent
from mapgen.inference.zones import own_pixels
from mapgen.progress import track
from mapgen.writers.probabilities import write_probabilities


def write_job_probabilities(job: CellJob, mosaic: Mosaic, folder: Path) -> None:
    answers, keys, numbers = job.answers, dict[Window, str](), count(1)
    assert answers is not None
    for cell in job.cells():
        for square, key in answer_keys(mosaic, cell, job.card).items():
            seen = read_extent(job.card, mosaic, square) if key in answers else None
            if core := seen and square.intersection(seen):
                keys[core] = key

    def read(core: Window) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
        answer = decode_answer(answers[keys[core]])
        if answer is None:
            raise OutputError(f"{answers.folder} is damaged. Delete {answers.folder.parent} and run again.")
        update(next(numbers))
        inner = core.slices(answer.window)
        valid = answer.valid[inner] & own_pixels(core)
        return np.stack([answer.heads[kind][inner] * valid for kind in KINDS]), valid

    with track("Writing probabilities", len(keys)) as update:
        write_probabilities(folder, keys, read)
