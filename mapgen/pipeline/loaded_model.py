"""A model that stays in memory, to map many small images without an output folder."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from mapgen.batch.threads import map_on_threads
from mapgen.config.loading import load_recipe
from mapgen.config.mapping import Quality
from mapgen.config.recipe import Recipe
from mapgen.errors import InputError, SourceError
from mapgen.formats.layer import ExportLayer
from mapgen.formats.picture import SAMPLED_FEATURES, Backdrop
from mapgen.formats.projection import CrsLike
from mapgen.geo import KINDS, Feature, Kind
from mapgen.inference.backends import predictor_for
from mapgen.inference.mapper import Mapper
from mapgen.model import folder
from mapgen.pipeline.imagery import open_imagery
from mapgen.pipeline.objects import Rasters, Shapes, Transform, as_files
from mapgen.pipeline.views import MapViews
from mapgen.stitch.sweep import stitch_results
from mapgen.store.schema import FOUND_FIELDS


class Prediction(MapViews):
    """A map in memory. `buildings` and `roads` are counts."""

    def __init__(self, features: Sequence[Feature], backdrop: Backdrop) -> None:
        self._features, self._backdrop = features, backdrop
        self.buildings = sum(feature.kind == "building" for feature in features)
        self.roads = len(features) - self.buildings

    def __repr__(self) -> str:
        return f"Prediction(buildings={self.buildings}, roads={self.roads})"

    def picture(self) -> Image.Image:
        return self._backdrop.draw(self._features)

    def _layers(self) -> Sequence[ExportLayer]:
        return [ExportLayer(kind, FOUND_FIELDS[kind], partial(self._of_kind, kind)) for kind in KINDS]

    def _of_kind(self, kind: Kind) -> Iterator[Feature]:
        return (feature for feature in self._features if feature.kind == kind)


class LoadedModel:
    """What `load_model` returns."""

    def __init__(self, recipe: Recipe) -> None:
        settings, model = recipe.mapping, folder.load_model(recipe.model)
        self._recipe = Recipe(bands=recipe.bands, sources=recipe.sources)
        self._mapper = Mapper(predictor_for(model, settings), settings)

    def predict(
        self,
        imagery: Rasters,
        *,
        transform: "Transform | None" = None,
        crs: CrsLike | None = None,
        bands: str | None = None,
        area: "Shapes | None" = None,
    ) -> Prediction:
        """The features that `mapgen.predict` finds. An image that cannot be read is an error."""
        given = {"imagery": imagery, "transform": transform, "crs": crs, "bands": bands, "area": area}
        with TemporaryDirectory(prefix="mapgen-") as scratch:
            recipe = load_recipe(self._recipe, as_files(given, Path(scratch)))
            if not recipe.imagery:
                raise InputError("No imagery was given. Give an array, a dataset or a path.")
            return self._map(recipe)

    def _map(self, recipe: Recipe) -> Prediction:
        mapper = self._mapper
        with closing(open_imagery(recipe)) as mosaic:
            for path, reason in mosaic.unreadable:
                raise SourceError(f"Cannot use {path}: {reason}")
            with closing(map_on_threads(mapper, mosaic, mapper.cells(mosaic), raise_errors=True)) as cells:
                features = list(stitch_results(mapper, mosaic, cells))
            sample = features[:: len(features) // SAMPLED_FEATURES + 1]
            backdrop = Backdrop.of(mosaic.footprint.bounds, sample, mosaic)
        return Prediction(features, backdrop)


def load_model(
    model: str | Path | None = None,
    *,
    recipe: Recipe | str | Path | None = None,
    device: str | None = None,
    quality: Quality | None = None,
) -> LoadedModel:
    """Load a model folder, `small`, `large` or the default model, for any number of `predict` calls."""
    return LoadedModel(
        load_recipe(recipe, {"model": model, "mapping.device": device, "mapping.quality": quality})
    )
