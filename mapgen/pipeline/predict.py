"""`mapgen predict`: map imagery with a trained model."""

from contextlib import closing

from mapgen.config.recipe import Recipe
from mapgen.model.folder import load_model
from mapgen.pipeline.folder import claim_folder, output_folder
from mapgen.pipeline.imagery import open_imagery
from mapgen.pipeline.mapping import MapResult, map_imagery
from mapgen.progress import timed
from mapgen.store.lock import WORK


def predict_job(recipe: Recipe) -> MapResult:
    out, timings = output_folder(recipe), dict[str, float]()
    model = load_model(recipe.model)
    with timed(timings, "open"):
        mosaic = open_imagery(recipe)
    with closing(mosaic), claim_folder(out):
        with timed(timings, "labels"):
            labels = None
            if recipe.osm:
                from mapgen.pipeline.osm import open_labels  # loads the readers and clients of OSM

                labels = open_labels(recipe, mosaic, out / WORK)
        return map_imagery(recipe, mosaic, model, labels=labels, timings=timings)
