"""The interface that the trainer and the exporter require of every detection network."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from drupe.boxes.detections import FloatArray
from drupe.boxes.iou import IouLossType

_IMAGENET_LEARNING_RATE_SCALE = 0.1


class BatchTargets(NamedTuple):
    """The ground truth boxes of a batch, as parallel tensors.

    Attributes:
        image_index: (num_boxes,) index of each box's image in the batch.
        class_id: (num_boxes,) class indices.
        xyxy: (num_boxes, 4) corners in pixels.
        teacher_predictions: The output of a teacher's `Network.detect` on the batch, for distillation.
    """

    image_index: Tensor
    class_id: Tensor
    xyxy: Tensor
    teacher_predictions: tuple[Tensor, Tensor] | None = None


class Network(nn.Module, ABC):
    """A detector of float RGB images from 0 to 255, shaped (batch, 3, height, width).

    The attribute names of submodules are safetensors keys: renaming one needs a rule in `export.tensor_names`.

    Attributes:
        name: The name that `create_network` was called with.
        num_classes: Number of object classes, without the background.
        stride: Image height and width must be multiples of this.
        backbone_prefix: Prefix that turns the keys of a backbone-only weights file into keys of this network.
        class_dependent_prefix: Prefix of the tensors whose shapes depend on `num_classes`.
        imagenet_prefixes: Prefixes of the parameters that train at a lower rate if `is_imagenet_initialized`.
        is_imagenet_initialized: Whether the training run started from ImageNet weights.
        iou_loss_type: The box regression loss.
        is_quantizable: Whether the network can be exported in int8 and fp16.
        supports_torch_export: Whether `torch.export` can capture `detect`. Otherwise it is traced with TorchScript.
    """

    name = ""
    stride = 32
    backbone_prefix = "backbone."
    class_dependent_prefix: str
    imagenet_prefixes: tuple[str, ...] = ()
    is_imagenet_initialized = False
    iou_loss_type: IouLossType = "ciou"
    is_quantizable = True
    supports_torch_export = True

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.num_classes = num_classes

    @abstractmethod
    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return all candidates before NMS: corners in pixels (batch, 4, n) and confidences (batch, num_classes, n)."""

    @abstractmethod
    def compute_losses(self, images: Tensor, targets: BatchTargets) -> dict[str, Tensor]:
        """Return the scalar loss terms by name. Training minimizes their sum."""

    def seed_layers(self, seed: int) -> None:
        """Initialize each layer from `seed` and its name, so that related networks start with equal shared layers."""

    def fit_anchors(self, get_box_sizes: Callable[[], FloatArray]) -> None:
        """Fit the anchor boxes, if the network has any.

        Args:
            get_box_sizes: Returns the (num_boxes, 2) widths and heights of training boxes, in pixels.
        """

    def run_for_flop_count(self, images: Tensor) -> None:
        """Run the layers of one inference pass without data-dependent steps, so that meta tensors suffice."""
        self.detect(images)

    def load_imagenet_backbone(self, get_crops: Callable[[], Tensor]) -> bool:
        """Initialize the backbone with ImageNet weights.

        Args:
            get_crops: Returns a batch of training crops, for layers that are initialized by distillation.

        Returns:
            Whether ImageNet weights exist for this network.
        """
        return False

    def get_learning_rate_scale(self, parameter_name: str) -> float:
        """Return the learning rate multiplier of one parameter."""
        is_pretrained = self.is_imagenet_initialized and parameter_name.startswith(self.imagenet_prefixes)
        return _IMAGENET_LEARNING_RATE_SCALE if is_pretrained else 1.0

    def freeze_stem(self) -> None:
        """Exclude the first layers from fine-tuning, in networks where that saves much time."""

    def extra_repr(self) -> str:
        """Return the name. The exporter caches graphs by `repr`, which could otherwise be equal for two plug-ins."""
        return self.name

    def forward(self, images: Tensor, targets: BatchTargets) -> dict[str, Tensor]:
        """Call `compute_losses`. Accelerate wraps this method for mixed precision and distributed training."""
        return self.compute_losses(images, targets)
