"""Export of a network to an fp32 ONNX graph, with preprocessing and box decoding inside."""

import copy
import io
import warnings
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from drupe.boxes.detections import FloatArray
from drupe.export.graph_interface import INPUT_NAME, OPSET_VERSION, create_portable_input
from drupe.media.image import ImageArray
from drupe.networks.base import Network
from drupe.networks.blocks import ConvNormAct

if TYPE_CHECKING:
    import onnx_ir

_IR_VERSION = 8  # the lowest that allows the opset, for older runtimes
_OUTPUT_NAMES = ["xyxy", "confidence"]
_EXAMPLE_SIZE_WH = (192, 160)  # for capturing a graph with a dynamic input size

# Graphs without weights, by architecture and input signature. Capturing one takes seconds, and training exports each
# network twice, an ablation once for every seed.
_captured_graphs: dict[tuple[object, ...], "onnx_ir.Model"] = {}


class _InferenceModule(nn.Module):
    """`Network.detect` on a uint8 channels-last batch, or on a float32 channels-first one if `portable`."""

    def __init__(self, network: Network, portable: bool = False) -> None:
        super().__init__()
        self.network, self.portable = network, portable
        self.spatial_axes = (2, 3) if portable else (1, 2)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.detect(image if self.portable else image.permute(0, 3, 1, 2).float())


class TorchRuntime:
    """A `Runtime` that runs a PyTorch network without exporting it. It puts the network in evaluation mode."""

    name = "torch"

    def __init__(self, network: Network) -> None:
        self._module = _InferenceModule(network).eval()
        self.size_bytes = sum(parameter.nbytes for parameter in network.parameters())

    @torch.no_grad()
    def __call__(self, image: ImageArray) -> tuple[FloatArray, FloatArray]:
        xyxy, confidence = self._module(torch.tensor(image[None], device=next(self._module.parameters()).device))
        return xyxy[0].cpu().numpy(), confidence[0].cpu().numpy()


def stack_images(images: Sequence[ImageArray]) -> Tensor:
    """Stack (height, width, 3) images of one size into a (batch, 3, height, width) uint8 tensor."""
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)


@torch.no_grad()
def export_graph(network: Network, *, portable: bool = False, size_wh: tuple[int, int] | None = None) -> bytes:
    """Export a network as a serialized fp32 ONNX model.

    Args:
        network: The network, which is not modified.
        portable: Take float32 channels-first input, which every runtime accepts. Otherwise the input is uint8
            channels-last, as image decoders produce it.
        size_wh: A fixed input size. By default, any multiple of the network's stride is accepted.
    """
    module = _InferenceModule(copy.deepcopy(network).cpu(), portable).eval()
    width, height = size_wh or _EXAMPLE_SIZE_WH
    example_image = np.zeros((height, width, 3), np.uint8)
    example_input = torch.from_numpy(create_portable_input(example_image) if portable else example_image[None])
    export = _export_with_dynamo if network.supports_torch_export else _export_with_torchscript
    return export(module, example_input, is_dynamic=size_wh is None).SerializeToString()


def _export_with_dynamo(module: _InferenceModule, example_input: Tensor, *, is_dynamic: bool) -> onnx.ModelProto:
    import onnx_ir
    from onnxscript.optimizer import optimize_ir

    _fold_batch_norms(module)
    weights = dict(chain(module.named_parameters(), module.named_buffers()))
    cache_key = (type(module.network), repr(module), module.portable, example_input.shape, is_dynamic)
    if cache_key not in _captured_graphs:
        _captured_graphs[cache_key] = _capture_graph(module, example_input, is_dynamic=is_dynamic)
        for name, initializer in _captured_graphs[cache_key].graph.initializers.items():
            if name in weights:
                initializer.const_value = None
    ir_model = _captured_graphs[cache_key].clone()
    for name, initializer in ir_model.graph.initializers.items():
        if name in weights:
            initializer.const_value = onnx_ir.tensor(weights[name].detach().contiguous().numpy(), name=name)
    optimize_ir(ir_model)

    model = onnx_ir.serde.serialize_model(ir_model)
    model.ir_version = _IR_VERSION
    _remove_debug_metadata(model.graph)
    _declare_shapes(model.graph, module, is_dynamic=is_dynamic)
    return model


def _capture_graph(module: _InferenceModule, example_input: Tensor, *, is_dynamic: bool) -> "onnx_ir.Model":
    """Return the unoptimized graph, in which each parameter and buffer is an initializer with the same name."""
    # Declaring the multiple lets `torch.export` prove that upsampled and lateral feature maps have equal sizes.
    dynamic_sizes = {axis: module.network.stride * torch.export.Dim(f"cells_{axis}") for axis in module.spatial_axes}
    program = torch.onnx.export(
        module,
        (example_input,),
        input_names=[INPUT_NAME],
        output_names=_OUTPUT_NAMES,
        dynamic_shapes=(dynamic_sizes,) if is_dynamic else None,
        opset_version=OPSET_VERSION,
        dynamo=True,
        optimize=False,
        verbose=False,
    )
    assert program is not None
    return program.model


def _export_with_torchscript(module: _InferenceModule, example_input: Tensor, *, is_dynamic: bool) -> onnx.ModelProto:
    """Use the deprecated exporter, for networks with data-dependent control flow."""
    input_axes = dict(zip(module.spatial_axes, ("height", "width"), strict=True))
    dynamic_axes = {INPUT_NAME: input_axes} | {name: {2: "n"} for name in _OUTPUT_NAMES}
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (example_input,),
            buffer,  # type: ignore[arg-type]
            input_names=[INPUT_NAME],
            output_names=_OUTPUT_NAMES,
            dynamic_axes=dynamic_axes if is_dynamic else None,
            opset_version=OPSET_VERSION,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())


def _fold_batch_norms(module: nn.Module) -> None:
    """Fold batch normalization into the convolutions. The ONNX optimizer would too, but capture takes twice as long."""
    for block in [block for block in module.modules() if isinstance(block, ConvNormAct)]:
        block.conv = nn.utils.fuse_conv_bn_eval(block.conv, block.norm)
        del block.norm


def _remove_debug_metadata(graph: onnx.GraphProto) -> None:
    """Remove the exporter's annotations, which hold stack traces with local paths and are as large as int8 weights."""
    del graph.value_info[:]
    for message in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        message.ClearField("metadata_props")
        message.ClearField("doc_string")


def _declare_shapes(graph: onnx.GraphProto, module: _InferenceModule, *, is_dynamic: bool) -> None:
    """Replace the exporter's symbolic expressions in the input and output shapes by the documented dimensions."""
    if not is_dynamic:
        return
    for axis, name in zip(module.spatial_axes, ("height", "width"), strict=True):
        graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    for output, row_count in zip(graph.output, (4, module.network.num_classes), strict=True):
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, (1, row_count, "n")))
