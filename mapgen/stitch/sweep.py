"""Joining cells into one map in the calling thread: block by block, and then the seams."""

from collections.abc import Iterable, Iterator, Sequence

from mapgen.config.mapping import VectorSettings
from mapgen.geo import Feature
from mapgen.imagery.image import Image
from mapgen.imagery.mosaic import Mosaic
from mapgen.inference.features import Origin
from mapgen.inference.mapper import Mapper
from mapgen.inference.results import CellResult
from mapgen.model.card import ModelCard
from mapgen.stitch.blocks import Seams, block_side_px, by_block
from mapgen.stitch.leftovers import Leftover
from mapgen.stitch.regions import Stitcher, windows_of


def map_mosaic(mapper: Mapper, mosaic: Mosaic) -> Iterator[Feature]:
    """The whole map, as `mapgen predict` writes it, made in the calling thread."""
    return stitch_results(mapper, mosaic, (mapper.map_cell(mosaic, cell) for cell in mapper.cells(mosaic)))


def stitch_results(mapper: Mapper, mosaic: Mosaic, results: Iterable[CellResult]) -> Iterator[Feature]:
    """Join a mapper's cells, which come in the order of `Mapper.cells`. Any of them may be left out."""
    return stitch_cells(results, mosaic.images, mapper.predictor.card, mapper.settings.vectors)


def stitch_cells(
    results: Iterable[CellResult], images: Sequence[Image], card: ModelCard, settings: VectorSettings
) -> Iterator[Feature]:
    """`results` come sorted by zone, row and column. A row of blocks and all seams are held in memory."""
    stitcher, block_px = Stitcher(card.thresholds, settings), block_side_px(card.window_px)
    origins, seams = {image.id: Origin.of(image) for image in images}, Seams[Leftover](block_px)
    for block, cells in by_block(results, lambda result: result.cell, block_px):
        features, leftover = stitcher.block(block, windows_of(block, cells), origins)
        yield from features
        if leftover:
            seams.add(block, leftover)
    for regions in seams.rounds():
        for region, parts in regions:
            features, rest = stitcher.seams(region, parts)
            yield from features
            if region and rest:
                seams.add(region, rest)
