"""From a file's bands, whatever they are, to 8-bit RGB and a mask."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from mapgen.imagery.bands import Bands, choose_bands, natural_colour
from mapgen.imagery.collar import Collar
from mapgen.imagery.radiometry import Values, find_opaque, find_white, to_bytes

Rgb = NDArray[np.uint8]
Mask = NDArray[np.bool_]

# Shadows and roofs reach these values too, so as nodata they count only in large patches.
_EXTREMES = (0, 255, 65_535)


@dataclass(frozen=True)
class Colours:
    bands: Bands
    white: float
    # Red, green, blue and alpha for each value of a paletted file.
    palette: Rgb | None
    # The band that is a true alpha, and its value where it is opaque.
    alpha: tuple[int, float] | None
    has_mask: bool
    nodata: float | None
    lossy: bool = False
    # What `find_collar` found: fill that no mask hides.
    collar: Collar | None = None

    @property
    def has_noisy_collar(self) -> bool:
        return self.collar is not None and self.collar.tolerance > 0

    @property
    def has_white_collar(self) -> bool:
        return self.collar is not None and self.collar.is_white

    @classmethod
    def of(cls, dataset: DatasetReader, given: Bands | None, *, overviews: bool) -> "Colours":
        bands, meanings = choose_bands(dataset, given), dataset.colorinterp
        flags = dataset.mask_flag_enums[bands.numbers[0] - 1]
        has_mask = MaskFlags.per_dataset in flags and not {MaskFlags.alpha, MaskFlags.nodata} & set(flags)
        nodata = dataset.nodatavals[bands.numbers[0] - 1]
        alpha = None
        if ColorInterp.alpha in meanings:
            number = meanings.index(ColorInterp.alpha) + 1
            if number not in bands.numbers and (opaque := find_opaque(dataset, number, overviews=overviews)):
                alpha = number, opaque
        if meanings[0] == ColorInterp.palette:
            return cls(bands, 255.0, _palette(dataset), alpha, has_mask, None)
        white = find_white(dataset, bands.numbers, overviews=overviews)
        return cls(bands, white, None, alpha, has_mask, nodata, is_lossy(dataset))

    @property
    def planes(self) -> int:
        return len(self.bands.numbers) + bool(self.has_mask or self.alpha)

    def read_values(self, dataset: DatasetReader, window: Window) -> Values:
        """The bands as they are stored. If there is a mask or an alpha, a last plane is 0 where it hides."""
        numbers = self.bands.numbers
        if self.alpha and dataset.dtypes[self.alpha[0] - 1] == dataset.dtypes[numbers[0] - 1]:
            # In one read, because GDAL may not hold the blocks until a second.
            values = dataset.read((*numbers, self.alpha[0]), window=window)
            values[-1] = values[-1] >= self.alpha[1] / 2
        else:
            values = dataset.read(numbers, window=window)
            if self.has_mask or self.alpha:
                values = np.concatenate([values, np.ones_like(values[:1])])
            if self.alpha:
                values[-1] = dataset.read(self.alpha[0], window=window) >= self.alpha[1] / 2
        if self.has_mask:
            values[-1] *= dataset.read_masks(numbers[0], window=window) > 0
        return np.asarray(values)

    def interpret(self, values: Values) -> tuple[Rgb, Mask, Mask]:
        """The colours, the pixels that may be valid, and those that have the colour of nodata fill."""
        valid = values[-1] != 0 if self.has_mask or self.alpha else np.ones(values.shape[1:], dtype=bool)
        values, fill = values[: len(self.bands.numbers)], np.zeros_like(valid)
        if self.palette is not None:
            rgba = self.palette.take(values[0], axis=1, mode="clip")
            if not (self.has_mask or self.alpha) and self.palette[3].all():
                fill = rgba[:3].max(axis=0) == 0
            return (
                rgba[:3],
                valid & (rgba[3] > 0),
                fill | self.collar.matches(rgba[:3]) if self.collar else fill,
            )
        if values.dtype.kind == "f":
            valid &= np.isfinite(values).all(axis=0)
        if self.nodata in _EXTREMES:
            fill = (values == int(self.nodata or 0)).all(axis=0)
        elif self.nodata is not None:
            valid &= (values != self.nodata).any(axis=0)
        elif not (self.has_mask or self.alpha):
            fill = values.max(axis=0) <= 0  # gdalwarp and sparse files leave black that nothing declares
        rgb = to_bytes(values, self.white)
        if self.collar:
            fill |= self.collar.matches(rgb)
        return natural_colour(rgb) if self.bands.infrared else rgb, valid, fill


def is_lossy(dataset: DatasetReader) -> bool:
    """A GeoPackage does not say, but its tiles are JPEG by default."""
    compression = dataset.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION", dataset.driver)
    return any(name in compression for name in ("JPEG", "JP2", "WEBP", "JXL", "GPKG"))


def _palette(dataset: DatasetReader) -> Rgb:
    entries = dataset.colormap(1)
    table = np.array([entries[value] for value in range(len(entries))], dtype=np.uint8).T
    table[3, np.arange(len(entries)) == dataset.nodata] = 0
    return table
