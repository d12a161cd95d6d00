"""The learning stage of `mapgen train --review`: from a map's decisions to a tuned model."""

import logging
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import shapely
from shapely import Geometry

from mapgen.config.recipe import Recipe
from mapgen.config.training import FRESH_STARTS
from mapgen.distributed.strategy import Strategy
from mapgen.errors import InputError
from mapgen.geo import KINDS, Feature
from mapgen.imagery.mosaic import Mosaic
from mapgen.model.folder import load_model
from mapgen.networks.device import fast_dtype, use_device
from mapgen.pipeline.imagery import open_imagery
from mapgen.pipeline.map_inputs import model_of, with_imagery_of
from mapgen.pipeline.training import Trained
from mapgen.refine.review_learning import ReviewLearner
from mapgen.refine.reviewed_patches import Review, flight_of, read_reviewed_patches
from mapgen.report.summary import TrainingSummary
from mapgen.reviewing.decisions import Decision, latest_by_feature
from mapgen.reviewing.reviewed_map import ReviewedMap
from mapgen.store.accuracy import Accuracy
from mapgen.store.features import FeatureFile
from mapgen.store.files import fingerprint
from mapgen.store.folder import MapFolder
from mapgen.store.history import ReviewLearning, RoundRecord, StartRecord, TrainingRecord
from mapgen.store.run import read_run
from mapgen.training.overrides import GroundOverrides

log = logging.getLogger(__name__)

# In place of the usual defaults: the model is to change little, and to know these very pixels.
_DEFAULTS = {
    "steps": 400,
    "crop_px": 96,
    "augmentation": 0.15,
    "learning_rate": 0.002,
    "building_crop_share": 0,
}
_IN_KEY = {*_DEFAULTS, "seed", "batch_size", "min_road_width_m", "max_road_width_m", "max_patches"}
_USED = _IN_KEY | {"review", "init", "device", "checkpoint_every_s", "ignore", "no_buildings", "no_roads"}
# Below this share of the decisions, the user is told to train for longer.
_POOR_AGREEMENT = 0.8
# A feature further than this from every decision does not reach decided ground.
_NEAR_DEG = 0.0003


class LearningStage:
    """Everything that can be refused is, before the output folder is touched."""

    def __init__(self, recipe: Recipe, folder: Path) -> None:
        settings, record = recipe.training, read_run(folder)
        reviewed = ReviewedMap(folder)
        assert record.map
        self._folder, self._decisions, self._changes = folder, reviewed.standing(), reviewed.changes()
        if not self._decisions:
            raise InputError(
                f"{folder} has no decisions to learn from. "
                "Make some with `mapgen serve --review` or `mapgen review`."
            )
        if settings.init in FRESH_STARTS:
            raise InputError(f"A review is too little to train from {settings.init}. Leave --init out.")
        self.start = load_model(settings.init) if settings.init else model_of(folder, record, record.map)
        _warn_of_unused(recipe)
        defaults = {name: value for name, value in _DEFAULTS.items() if name not in settings.model_fields_set}
        # The loader and the task would act on these, although the user was told that they have no effect.
        settings = settings.model_copy(update={**defaults, "pasted_ground_share": 0, "adapt_encoder": False})
        recipe = recipe.model_copy(update={"training": settings, "osm": ()})
        self._names_imagery = bool(recipe.imagery)
        self.recipe = with_imagery_of(recipe, folder, record, record.map)

    def open_imagery(self) -> Mosaic:
        try:
            return open_imagery(self.recipe)
        except InputError as error:
            if self._names_imagery:
                raise
            raise InputError(
                f"Cannot open the imagery that {self._folder} was made from. "
                f"If it has moved, give --imagery. {error}"
            ) from error

    def learn(self, mosaic: Mosaic, work: Path) -> Trained:
        """The folder is named for the inputs and settings, so the same job resumes."""
        started, settings, start = time.monotonic(), self.recipe.training, self.start
        latest = latest_by_feature(self._decisions)
        decided = [_shape(own, own.geometry, own.verdict) for own in latest]
        decided += [_shape(own, own.replaces, None) for own in self._decisions if own.replaces]
        name = fingerprint(
            mosaic.fingerprint(),
            [(shape.geometry.wkb_hex, shape.properties) for shape in decided],
            start.fingerprint(),
            GroundOverrides(settings).fingerprint(),
            settings.model_dump(include=_IN_KEY),
        )
        folder, device = work / f"learning-{name}", use_device(settings.device, index=0)
        review = Review(
            FeatureFile.write(folder / "features.db", self._features_near(decided)),
            FeatureFile.write(folder / "decided.db", decided),
        )
        source = read_reviewed_patches(review, mosaic, start.card, settings, folder / "cache")
        usable = len({site.key for sites in source.sites.values() for site in sites})
        if not usable:
            raise InputError(
                source.failures[0]
                if source.failures
                else f"No decision of {self._folder} was made on this imagery: they lie elsewhere, or are of "
                "another flight. Give the imagery that was reviewed as --imagery."
            )
        log.info("Learning %d decisions on %s, starting from %s.", usable, device, start.folder)
        model, learned = ReviewLearner(source, folder, folder / "cache", settings, device).learn(start)
        shutil.rmtree(folder / "cache", ignore_errors=True)
        learned.left_out = len(latest) - usable
        _tell_outcome(learned)
        seconds = time.monotonic() - started
        record = TrainingRecord(
            device=device.type,
            precision=str(fast_dtype(device, training=True)).removeprefix("torch."),
            strategy=Strategy().name,
            rounds=[RoundRecord(round=0, steps=settings.steps, seconds=seconds, iou={}, score=learned.after)],
            best_round=0,
            stop_reason="All steps were spent.",
            start=StartRecord(iou={}, score=learned.before),
            review=learned,
        )
        labels = FeatureFile.write(folder / "labels.db", _labels(latest))
        accuracy = Accuracy(model=model.fingerprint(), review=learned)
        return Trained(model, accuracy, labels, TrainingSummary(record, review.decided), source.failures)

    def _features_near(self, decided: list[Feature]) -> Iterator[Feature]:
        shapes, stored = shapely.STRtree([shape.geometry for shape in decided]), MapFolder(self._folder)
        unreviewed = (feature for kind in KINDS for feature in stored.features(kind))
        for feature in self._changes.applied_to(unreviewed, unconfirmed=False):
            if len(shapes.query(feature.geometry, "dwithin", _NEAR_DEG)):
                yield feature


def _shape(decision: Decision, geometry: Geometry, verdict: str | None) -> Feature:
    fields = {
        "key": decision.key,
        "verdict": verdict,
        "flight": flight_of(decision.image_id, decision.image_date),
        "width_m": decision.properties.get("width_m"),
    }
    return Feature(decision.kind, geometry, fields)


def _labels(decisions: list[Decision]) -> Iterator[Feature]:
    for decision in decisions:
        if decision.verdict != "rejected":
            fields = {"id": decision.feature_id, "osm_id": decision.properties.get("osm_id")}
            yield Feature(decision.kind, decision.geometry, fields | {"source": decision.verdict})


def _warn_of_unused(recipe: Recipe) -> None:
    given = recipe.training.model_dump(exclude_defaults=True).keys() - _USED
    if unused := [*(["osm"] if recipe.osm else []), *(f"training.{name}" for name in sorted(given))]:
        log.warning("Learning from a review does not use %s.", ", ".join(unused))


def _tell_outcome(learned: ReviewLearning) -> None:
    for row in learned.agreements:
        log.info(
            "  %s %ss: agrees with %d of %d, and with %d before",
            row.verdict.capitalize(),
            row.kind,
            row.after,
            row.decisions,
            row.before,
        )
    log.info(
        "Score, the share of the decisions that the model agrees with: %.3f before, and %.3f after.",
        learned.before,
        learned.after,
    )
    if learned.left_out:
        log.warning(
            "Decisions left out, for lying off this imagery or being made on another flight: %d.",
            learned.left_out,
        )
    if learned.after < max(_POOR_AGREEMENT, learned.before):
        log.warning("The model still contradicts many decisions. Give it more --steps.")
