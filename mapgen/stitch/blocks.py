"""The fixed lattice of blocks that are stitched apart, and the rounds in which their seams are joined.

Neither depends on the size of a cell or on who does the work, so neither do the features and their order.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from mapgen.geo import Window

Item = TypeVar("Item")

# Rounded up to whole windows. A larger block has less seam, and takes more memory.
BLOCK_PX = 6144
# In blocks. The large regions join only four others, so that no round holds much more than a state's width.
_REGION_SIDES = (4, 16, 32, 64, 128)


def block_side_px(window_px: int) -> int:
    return -(-BLOCK_PX // window_px) * window_px


def reading_order(region: Window) -> tuple[int, int, int]:
    return region.grid.zone, region.row, region.col


def by_block(
    items: Iterable[Item], cell_of: Callable[[Item], Window], block_px: int
) -> Iterator[tuple[Window, list[Item]]]:
    """Each block with the items whose cells touch it, as soon as no more can come. Both in reading order."""
    waiting: dict[Window, list[Item]] = defaultdict(list)
    for item in items:
        cell = cell_of(item)
        while waiting and _is_past(cell, block := min(waiting, key=reading_order)):
            yield block, waiting.pop(block)
        for block in cell.cells(block_px):
            waiting[block].append(item)
    for block in sorted(waiting, key=reading_order):
        yield block, waiting.pop(block)


def _is_past(cell: Window, block: Window) -> bool:
    """Whether neither this cell nor a later one touches the block, or a block before it."""
    bottom = block.row + block.height
    in_last_row = cell.row >= block.row and cell.row + cell.height >= bottom
    return (
        cell.grid != block.grid or cell.row >= bottom or (in_last_row and cell.col >= block.col + block.width)
    )


class Seams(Generic[Item]):
    """What regions have left over, until a larger region joins it."""

    def __init__(self, block_px: int) -> None:
        self._block_px = block_px
        self._open: dict[Window, Item] = {}

    def add(self, region: Window, leftover: Item) -> None:
        self._open[region] = leftover

    def rounds(self) -> Iterator[list[tuple[Window | None, list[Item]]]]:
        """The regions of each round, with what they join. `add` what they leave before taking the next.

        The last round is for the whole map, and has no region.
        """
        for side in _REGION_SIDES:
            groups: dict[Window, list[Item]] = defaultdict(list)
            for part in sorted(self._open, key=reading_order):
                groups[part.snap(side * self._block_px)].append(self._open[part])
            self._open = {region: group[0] for region, group in groups.items() if len(group) == 1}
            if joined := sorted(groups.keys() - self._open.keys(), key=reading_order):
                yield [(region, groups[region]) for region in joined]
        if self._open:
            yield [(None, [self._open[region] for region in sorted(self._open, key=reading_order)])]
