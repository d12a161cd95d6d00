"""What a round did, in figures."""

from collections import Counter

from mapgen.geo import KINDS, Kind
from mapgen.refine.labelling import Labelling
from mapgen.refine.schedule import RoundPlan
from mapgen.store.features import FeatureFile
from mapgen.store.history import LabelCounts, RoundRecord, StartRecord
from mapgen.training.validation import Validation


def start_record(validation: Validation) -> StartRecord:
    return StartRecord(iou=_iou(validation), score=validation.score)


def round_record(
    plan: RoundPlan,
    labelling: Labelling,
    labels: FeatureFile,
    *,
    unet: Validation,
    cyclegan: Validation | None,
    seconds: float,
) -> RoundRecord:
    sources = Counter((label.kind, label.properties["source"]) for label in labels.read())
    patches = [labelling.read(patch) for patch in labelling.source.patches]
    decided = [part for patch in patches if patch.correction for part in patch.correction.classes.values()]
    second = cyclegan.classes.get("building") if cyclegan else None
    changed = sum(part.changed for part in decided) / max(1, sum(part.decisions for part in decided))
    return RoundRecord(
        round=plan.number,
        steps=plan.unet_steps + plan.cyclegan_steps,
        seconds=seconds,
        iou=_iou(unet),
        score=unet.score,
        counts={
            kind: LabelCounts(**{source: sources[kind, source] for source in LabelCounts.model_fields})
            for kind in KINDS
        },
        trusted_share={
            kind: sum(patch.trust[kind] == 1 for patch in patches) / len(patches) for kind in KINDS
        },
        cyclegan_iou=second.iou if second else None,
        cyclegan_changed_share=changed if cyclegan else None,
    )


def _iou(validation: Validation) -> dict[Kind, float | None]:
    return {kind: validation.classes[kind].iou if kind in validation.classes else None for kind in KINDS}
