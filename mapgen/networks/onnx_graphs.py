"""From torch modules to the graphs that `Exports` describes."""

import io
import json
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnxruntime import quantization
from torch import Tensor, nn

from mapgen.model.folder import WEIGHTS_FILE, Model
from mapgen.networks.build import load_network
from mapgen.networks.screen import ScreenNetwork
from mapgen.networks.unet import LeanUNet

_INPUT = "pixels"
_OPSET = 18
# In int8 all heads share 256 levels, which are spent on this range of logits and on directions from -1 to 1.
_MAX_LOGIT = 10.0
# With `reduce_range`, a filter's largest weight becomes this.
_WEIGHT_LEVELS = 64


class _ChannelsLast(nn.Module):
    """ONNX Runtime's int8 kernels want the channels last, so this input saves it a transposition."""

    def __init__(
        self, network: nn.Module, finish: Callable[[Tensor], Tensor] = lambda values: values
    ) -> None:
        super().__init__()
        self.network, self._finish = network, finish

    def forward(self, pixels: Tensor) -> Tensor:
        # OpenCV does the lean network's last, bilinear step several times as fast.
        run = self.network.at_half_size if isinstance(self.network, LeanUNet) else self.network
        return self._finish(run(pixels.permute(0, 3, 1, 2)))


def float32_graph(model: Model) -> bytes:
    """Its weights stay in the safetensors file, as ONNX's external data."""
    graph = _export(_ChannelsLast(load_network(model)), fold=False)
    start = 8 + int.from_bytes(model.weights[:8], "little")
    header = json.loads(model.weights[8:start])
    for tensor in graph.graph.initializer:
        if stored := header.get(tensor.name.removeprefix("network.")):
            first, end = stored["data_offsets"]
            onnx.external_data_helper.set_external_data(tensor, WEIGHTS_FILE, start + first, end - first)
            tensor.ClearField("raw_data")
    return bytes(graph.SerializeToString())


def int8_graph(model: Model, examples: Iterable[NDArray[np.float32]]) -> bytes:
    """Static quantization of a lean network, calibrated on normalised (1, H, W, 3) pixels."""
    network = load_network(model)
    assert isinstance(network, LeanUNet)
    # ReLU straight after the convolution becomes part of its kernel, and the pooling stays in int8.
    network.stem[2], network.stem[3] = network.stem[3], network.stem[2]
    gains = torch.tensor(
        [
            _MAX_LOGIT if head.activation == "linear" else 1.0
            for head in model.card.heads
            for _ in range(head.channels)
        ]
    )
    for values in network.head.parameters():
        values.data.view(len(gains), -1).mul_(gains[:, None])
    network.head = nn.Sequential(network.head, nn.Hardtanh(-_MAX_LOGIT, _MAX_LOGIT))  # type: ignore[assignment]
    graph = _export(_ChannelsLast(network, lambda values: values / gains[:, None, None]), fold=True)
    for tensor in graph.graph.initializer:
        if len(tensor.dims) == 4:
            rounded = round_filters(onnx.numpy_helper.to_array(tensor))
            tensor.CopyFrom(onnx.numpy_helper.from_array(rounded, tensor.name))
    onnx.helper.set_model_props(graph, {"onnx.quant.pre_process": "onnxruntime.quant"})  # it needs none
    with tempfile.TemporaryDirectory() as folder, _root_logger_kept():
        source, target = Path(folder, "float32.onnx"), Path(folder, "int8.onnx")
        onnx.save(graph, source)
        quantization.quantize_static(
            source,
            target,
            _Examples(examples),
            op_types_to_quantize=["Conv", "Add", "Relu", "Clip", "MaxPool", "Resize", "Transpose"],
            per_channel=True,
            # Without VNNI, x86 sums pairs of products in 16 bits, which full weights would overflow.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        return target.read_bytes()


@contextmanager
def _root_logger_kept() -> Iterator[None]:
    """The quantizer calls `logging.info`, which gives a bare root logger a handler that repeats our lines."""
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)


def round_filters(weights: NDArray[np.float32]) -> NDArray[np.float32]:
    """Put (out, in, H, W) weights on their int8 levels, such that the errors within each kernel cancel.

    Neighbouring activations are alike, so a kernel's error acts mostly through its sum. The idea is that of
    SQuant (Guo et al., 2022). A 1 x 1 filter is taken whole, since activations are all positive.
    """
    groups = weights.reshape(len(weights), 1 if weights.shape[2:] == (1, 1) else weights.shape[1], -1)
    step = np.maximum(np.abs(groups).max(axis=(1, 2), keepdims=True), 1e-12) / _WEIGHT_LEVELS
    levels = np.rint(groups / step)
    error = levels - groups / step
    excess = np.rint(error.sum(axis=2, keepdims=True))
    # Those that were rounded furthest towards the excess go the other way.
    rank = np.argsort(np.argsort(-error * np.sign(excess), axis=2), axis=2)
    levels -= np.sign(excess) * (rank < np.abs(excess))
    return np.asarray((levels * step).reshape(weights.shape), np.float32)


def screen_graph(network: ScreenNetwork) -> bytes:
    return bytes(_export(_ChannelsLast(network.cpu(), torch.sigmoid), fold=True).SerializeToString())


class _Examples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, examples: Iterable[NDArray[np.float32]]) -> None:
        self._feeds = ({_INPUT: pixels} for pixels in examples)

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        return next(self._feeds, None)


def _export(module: nn.Module, *, fold: bool) -> onnx.ModelProto:
    file = io.BytesIO()
    # torch calls its tracing exporter deprecated. The newer one gives the same graph in ten times as long.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            (torch.zeros(1, 64, 96, 3),),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=_OPSET,
            do_constant_folding=fold,
            # Otherwise weights of equal values are merged, and the quantizer takes them for activations.
            keep_initializers_as_inputs=True,
            input_names=[_INPUT],
            output_names=["outputs"],
            dynamic_axes={
                _INPUT: {0: "n", 1: "height", 2: "width"},
                "outputs": {0: "n", 2: "rows", 3: "columns"},
            },
        )
    graph = onnx.load_from_string(file.getvalue())
    del graph.graph.input[1:]
    return graph
