"""Running a model's exports with ONNX Runtime, on the CPU and without torch."""

from typing import Literal

import cv2
import numpy as np
import onnxruntime
from numpy.typing import NDArray

from mapgen.config.mapping import Quality
from mapgen.inference.backends.regions import Region, cover, with_halo
from mapgen.model.card import ModelCard
from mapgen.model.exports import FLOAT32_FILE, INT8_FILE, SCREEN_BLOCK_PX, SCREEN_FILE
from mapgen.model.folder import WEIGHTS_FILE, Model
from mapgen.model.heads import Head, channel_slices, orientation_matrix
from mapgen.model.predictor import Prediction
from mapgen.store.files import fingerprint

Floats = NDArray[np.float32]

_PROBE_PX = 256
_BUILT_UP_SHARE = 0.9

# `import mapgen` has turned telemetry off, unless the caller imported onnxruntime first.
onnxruntime.disable_telemetry_events()


class Graph:
    """One core for each call: windows run side by side, and no answer depends on the number of cores."""

    def __init__(self, graph: bytes, *, weights: bytes | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        # Both keep memory for every shape that they have seen, and regions come in all shapes.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        if weights:
            options.add_external_initializers_from_files_in_memory([WEIGHTS_FILE], [weights], [len(weights)])
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def __call__(self, pixels: Floats) -> Floats:
        """From (H, W, 3) to (C, rows, columns)."""
        return np.asarray(self._session.run(None, {"pixels": np.ascontiguousarray(pixels)[None]})[0][0])


class OnnxPredictor:
    device_type, batch_size = "cpu", 1

    def __init__(
        self,
        model: Model,
        *,
        quality: Quality = "fast",
        precision: Literal["float32", "int8"] = "float32",
        skip_empty: bool = False,
    ) -> None:
        assert model.exports
        graphs, self.card, self._quality = model.exports.graphs, model.card, quality
        self.precision: str = precision
        self._network = (
            Graph(graphs[INT8_FILE])
            if precision == "int8"
            else Graph(graphs[FLOAT32_FILE], weights=model.weights)
        )
        self._threshold = model.exports.screen_threshold if skip_empty else 0.0
        self._screen = Graph(graphs[SCREEN_FILE]) if self._threshold else None
        self.fingerprint = fingerprint(
            model.fingerprint(with_exports=True), "onnxruntime", precision, quality, self._threshold
        )

    def __call__(self, rgb: NDArray[np.uint8], valid: NDArray[np.bool_]) -> Prediction:
        answers = [self._predict(*image) for image in zip(rgb, valid, strict=True)]
        return {head.name: np.stack([answer[head.name] for answer in answers]) for head in self.card.heads}

    def _predict(self, rgb: NDArray[np.uint8], valid: NDArray[np.bool_]) -> Prediction:
        pixels, heads = normalise(rgb, valid, self.card), self.card.heads
        found = {head.name: np.full((head.channels, *valid.shape), _zero(head), np.uint8) for head in heads}
        for core, seen in self._regions(pixels, valid):
            values = (
                self._values(pixels[seen]) if self._quality == "fast" else self._mean_of_views(pixels[seen])
            )
            inner = tuple(
                slice(own.start - outer.start, own.stop - outer.start)
                for own, outer in zip(core, seen, strict=True)
            )
            for head in heads:
                for plane, target in zip(values[head.name], found[head.name], strict=True):
                    target[core] = cv2.convertScaleAbs(plane[inner], None, 127.5, 127.5)
        if not valid.all():
            for head in heads:
                np.copyto(found[head.name], np.uint8(_zero(head)), where=~valid)
        return {name: planes[0] if len(planes) == 1 else planes for name, planes in found.items()}

    def _regions(self, pixels: Floats, valid: NDArray[np.bool_]) -> list[tuple[Region, Region]]:
        """The pixels to answer for, each with those that the network sees for them."""
        if self._screen is None or self._is_built_up(self._screen, pixels, valid):
            whole = slice(0, valid.shape[0]), slice(0, valid.shape[1])
            return [(whole, whole)]
        busy = block_scores(self._screen, pixels, valid) >= self._threshold
        halo = self.card.halo_px // SCREEN_BLOCK_PX
        return [
            (_in_pixels(own), _in_pixels(with_halo(own, halo, busy.shape))) for own in cover(busy, halo=halo)
        ]

    def _is_built_up(self, screen: Graph, pixels: Floats, valid: NDArray[np.bool_]) -> bool:
        """A window whose middle is all busy lies in a town, where screening the rest would skip nothing."""
        if min(valid.shape) < 3 * _PROBE_PX:
            return False
        middle = tuple(slice((side - _PROBE_PX) // 2, (side + _PROBE_PX) // 2) for side in valid.shape)
        busy = block_scores(screen, pixels[middle], valid[middle]) >= self._threshold
        return bool(busy.mean() >= _BUILT_UP_SHARE)

    def _values(self, pixels: Floats) -> dict[str, list[Floats]]:
        """Each head's channels after its activation, from -1 for the lowest byte to 1 for the highest."""
        outputs, channels = self._network(pixels), channel_slices(self.card.heads)
        return {
            head.name: [_activate(head, plane, pixels.shape) for plane in outputs[channels[head.name]]]
            for head in self.card.heads
        }

    def _mean_of_views(self, pixels: Floats) -> dict[str, list[Floats]]:
        """Over the image's eight orientations, each put back the right way up."""
        sums = {
            head.name: np.zeros((head.channels, *pixels.shape[:2]), np.float32) for head in self.card.heads
        }
        for turns in range(4):
            for step in (1, -1):
                values = self._values(np.rot90(pixels, turns)[:, ::step])
                back = orientation_matrix(turns, mirrored=step < 0)
                for head in self.card.heads:
                    placed = np.rot90(np.stack(values[head.name])[..., ::step], -turns, (1, 2))
                    sums[head.name] += np.tensordot(head.channel_matrix(back).astype(np.float32), placed, 1)
        return {name: list(total / np.float32(8)) for name, total in sums.items()}


def normalise(rgb: NDArray[np.uint8], valid: NDArray[np.bool_], card: ModelCard) -> Floats:
    """A graph's (H, W, 3) input from (3, H, W) bytes. Blank ground is zero, like a convolution's padding."""
    table = ((np.arange(256)[:, None, None] - np.array(card.mean)) / card.std).astype(np.float32)
    pixels = np.asarray(cv2.LUT(cv2.merge([np.ascontiguousarray(band) for band in rgb]), table), np.float32)
    if not valid.all():
        pixels[~valid] = 0
    return pixels


def block_scores(screen: Graph, pixels: Floats, valid: NDArray[np.bool_]) -> Floats:
    """The screen's highest probability on each block and its neighbours. It is zero without imagery."""
    scores = cv2.dilate(screen(pixels)[0], np.ones((3, 3), np.uint8))
    if not valid.all():
        scores *= valid.reshape(len(scores), SCREEN_BLOCK_PX, -1).any(1).reshape(*scores.shape, -1).any(2)
    return np.asarray(scores, np.float32)


def _activate(head: Head, output: Floats, shape: tuple[int, ...]) -> Floats:
    """At full size. tanh(x / 2) is the sigmoid stretched to that range, and cannot overflow."""
    is_linear = head.activation == "linear"
    full = np.asarray(cv2.resize(output if is_linear else output * 0.5, (shape[1], shape[0])), np.float32)
    return np.clip(full, -1, 1, out=full) if is_linear else np.tanh(full, out=full)


def _zero(head: Head) -> int:
    return round(head.byte_scale[1])


def _in_pixels(region: Region) -> Region:
    rows, cols = (slice(span.start * SCREEN_BLOCK_PX, span.stop * SCREEN_BLOCK_PX) for span in region)
    return rows, cols
