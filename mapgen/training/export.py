"""Exporting a trained model to ONNX. A shortcut is kept only as far as it leaves the answers alone."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from mapgen.geo import KINDS, Kind
from mapgen.inference.backends.onnx_runtime import Graph, OnnxPredictor, block_scores, normalise
from mapgen.inference.backends.pytorch import TorchPredictor
from mapgen.model.exports import FLOAT32_FILE, INT8_FILE, SCREEN_BLOCK_PX, SCREEN_FILE, Exports
from mapgen.model.folder import Model
from mapgen.networks.onnx_graphs import float32_graph, int8_graph
from mapgen.training.arrays import ArrayFolder, pad_to_stride
from mapgen.training.patches import Patch

Found = dict[Kind, NDArray[np.bool_]]

_CALIBRATION_PATCHES = 32
_MIN_CHECKED_PATCHES = 32
# The IoU of int8's pixels with float32's. They differ where the model is unsure, which costs little.
_MIN_INT8_AGREEMENT = 0.95
# Of the pixels of each class that the model finds.
_MAX_SKIPPED_SHARE = 0.001
# Above this, the screen passed over small buildings on held-out farms.
_MAX_SCREEN_THRESHOLD = 0.15

log = logging.getLogger(__name__)


def export_model(
    model: Model,
    pixels: ArrayFolder,
    patches: Sequence[Patch],
    *,
    start: Model,
    screen: bytes | None = None,
    strict: bool = False,
) -> Model:
    """The model with its exports, calibrated and checked on the patches.

    Without a new `screen` it gets that of the starting model, which then skips no more than it did.
    With `strict`, it skips nothing that the model finds on any of the patches.
    """
    if model.card.architecture.foundation:
        return model
    if model.weights == start.weights and start.exports and not screen:
        return replace(model, exports=start.exports)
    try:
        graphs = {FLOAT32_FILE: float32_graph(model)}
        _check_other_size(replace(model, exports=Exports(graphs)))
    except Exception as error:  # noqa: BLE001  (ONNX Runtime's errors share no other base)
        log.warning("ONNX cannot express this network, so it will map with torch. %s", error)
        return model
    if model.card.architecture.name != "lean":
        return replace(model, exports=Exports(graphs))

    def read(patch: Patch) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
        planes = pad_to_stride(pixels.read(patch.key), model.card.stride_px).transpose(2, 0, 1)
        return planes[:3], planes[3] > 0

    def find(predictor: OnnxPredictor, patch: Patch) -> Found:
        rgb, valid = read(patch)
        heads = predictor(rgb[None], valid[None])
        return {kind: heads[kind][0] > 255 * getattr(model.card.thresholds, kind) for kind in KINDS}

    examples = [normalise(*read(patch), model.card)[None] for patch in _spread(patches, _CALIBRATION_PATCHES)]
    graphs[INT8_FILE] = int8_graph(model, examples)
    draft = replace(model, exports=Exports(graphs))
    exact, rough = OnnxPredictor(draft), OnnxPredictor(draft, precision="int8")
    checked = [patch for patch in patches if patch.validation or strict]
    checked += _spread(
        [p for p in reversed(patches) if not (p.validation or strict)], _MIN_CHECKED_PATCHES - len(checked)
    )
    found = [find(exact, patch) for patch in checked]
    agreement = _agreement(found, [find(rough, patch) for patch in checked])
    if agreement < _MIN_INT8_AGREEMENT:
        log.info("The model will map in float32, because int8 agrees with that only at IoU %.2f.", agreement)
        del graphs[INT8_FILE]

    threshold = _MAX_SCREEN_THRESHOLD
    if not screen and start.exports:
        screen, threshold = start.exports.graphs.get(SCREEN_FILE), start.exports.screen_threshold
    if not screen:
        return replace(model, exports=Exports(graphs))
    graph, images = Graph(screen), map(read, checked)
    scores = [block_scores(graph, normalise(rgb, valid, model.card), valid) for rgb, valid in images]
    threshold = min(threshold, _safe_threshold(scores, found, 0 if strict else _MAX_SKIPPED_SHARE))
    return replace(model, exports=Exports(graphs | {SCREEN_FILE: screen}, threshold))


def _check_other_size(model: Model) -> None:
    """Tracing can fix sizes within some encoders."""
    rgb = np.random.default_rng(0).integers(0, 256, (1, 3, 160, 128), np.uint8)
    valid = np.ones((1, 160, 128), np.bool_)
    wanted = TorchPredictor(model, device="cpu", dtype=torch.float32)(rgb, valid)
    for name, values in OnnxPredictor(model)(rgb, valid).items():
        if np.abs(values.astype(int) - wanted[name]).max() > 2:
            raise RuntimeError("Its graph gives other answers.")


def _spread(patches: Sequence[Patch], count: int) -> list[Patch]:
    """Evenly through the list, so that every subset has its share."""
    places = np.linspace(0, len(patches) - 1, min(max(count, 0), len(patches))).astype(int)
    return [patches[place] for place in places]


def _agreement(first: Sequence[Found], second: Sequence[Found]) -> float:
    """The lower IoU of the two classes."""
    pairs = list(zip(first, second, strict=True))
    return min(
        (1 + sum(np.count_nonzero(one[kind] & other[kind]) for one, other in pairs))
        / (1 + sum(np.count_nonzero(one[kind] | other[kind]) for one, other in pairs))
        for kind in KINDS
    )


def _safe_threshold(scores: Sequence[NDArray[np.float32]], found: Sequence[Found], share: float) -> float:
    """The highest that skips at most a share of what the model finds."""
    flat, limits = np.concatenate([own.ravel() for own in scores]), [1.0]
    for kind in KINDS:
        blocks = (
            own[kind].reshape(len(own[kind]) // SCREEN_BLOCK_PX, SCREEN_BLOCK_PX, -1, SCREEN_BLOCK_PX)
            for own in found
        )
        counts = np.concatenate([own.sum(axis=(1, 3)).ravel() for own in blocks])
        if (used := counts > 0).any():
            limits.append(float(np.quantile(flat[used], share, weights=counts[used], method="inverted_cdf")))
    return min(limits)
