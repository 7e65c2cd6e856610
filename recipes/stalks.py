"""Train the stalk model on the `train` split of litchi-stem, and write its int8 graph and card.

    python recipes/stalks.py DATA/litchi-stem first --steps 2400 --hold-out
    python recipes/stalks.py DATA/litchi-stem final --steps 1000 --start first

`--hold-out` excludes a fifth of the split, on which designs and the threshold are chosen. `val` is never used.
The graph and the card of `final` are the files to bundle. For a GPU, add `--device cuda --workers 4 --batch-size 32`.
"""

import argparse
import json
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy.sparse.csgraph import connected_components

import drupe
from drupe.boxes.detections import Detections
from drupe.datasets.dataset import LabeledImage
from drupe.datasets.near_duplicates import find_near_duplicates
from drupe.datasets.reader import read_dataset
from drupe.detection.model_card import CARD_FILE, GRAPH_FILE, WEIGHTS_FILE, ModelCard
from drupe.export.model_loading import encode_tensors, read_tensors
from drupe.export.onnx_export import stack_images
from drupe.export.quantization.static import export_int8_graph
from drupe.io.atomic import write_atomically
from drupe.media.image import ImageArray
from drupe.media.pyramid import create_pyramid
from drupe.networks.base import BatchTargets
from drupe.networks.drupe_net import IMAGENET_BACKBONE
from drupe.networks.stalk_net import StalkNet
from drupe.picking.cut_points.network_input import compute_fruit_size, mask_fruit

FRUIT_SIZE_PX = 32.0  # before scale augmentation
INFERENCE_FRUIT_SIZE_PX = 38.0  # chosen on the held-out images, like THRESHOLD
THRESHOLD = 0.45
CROP_SIZE_PX = 224
LEARNING_RATE = 3e-3
BACKBONE_LEARNING_RATE = 1e-3
STEM_CROP_PROBABILITY = 0.75  # the other crops are near a fruit
FRUIT_DROPOUT = 0.05
CHECKPOINT_INTERVAL_STEPS = 200
HOLD_OUT_INTERVAL = 5
CALIBRATION_CROP_COUNT = 48
SEED = 0


class Sample(NamedTuple):
    image: ImageArray
    fruit: Detections
    stems: Detections


def split_hold_out(images: list[LabeledImage]) -> tuple[list[LabeledImage], list[LabeledImage]]:
    """Return the training images and the held-out ones. Near-duplicates are on the same side."""
    adjacency = np.zeros((len(images), len(images)), bool)
    for first_index, second_index, *_ in find_near_duplicates([image.file for image in images]):
        adjacency[first_index, second_index] = True
    is_held_out = connected_components(adjacency, directed=False)[1] % HOLD_OUT_INTERVAL == 0
    return tuple([image for image, flag in zip(images, is_held_out, strict=True) if flag == side] for side in (0, 1))


def load_samples(images: list[LabeledImage], stem_class_id: int) -> list[Sample]:
    """Decode the images, and detect their fruit with the bundled litchi model."""
    detector, samples = drupe.load("litchi", threads=1), []
    for labeled_image in images:
        image, boxes = create_pyramid(labeled_image.file).resize(1), labeled_image.boxes
        if len(fruit := detector.detect(image)):
            samples.append(Sample(image, fruit, boxes[boxes.class_id == stem_class_id]))
    return samples


def transform_boxes(boxes: Detections, matrix: np.ndarray) -> Detections:
    """Move the centers by a similarity transform, and scale the sizes. The rotation is small, so boxes do not grow."""
    center_xy = boxes.center_xy @ matrix[:, :2].T + matrix[:, 2]
    half_size_wh = boxes.size_wh * np.linalg.norm(matrix[:, :2], axis=1) / 2
    return Detections.from_arrays(np.hstack([center_xy - half_size_wh, center_xy + half_size_wh]))


def create_crop(sample: Sample, rng: np.random.Generator) -> tuple[ImageArray, Detections]:
    """Return an augmented network input, and the stems in it."""
    image, fruit, stems = sample
    scale = FRUIT_SIZE_PX / compute_fruit_size(fruit) * 2 ** rng.uniform(-0.7, 0.4)
    anchors = stems if len(stems) and rng.random() < STEM_CROP_PROBABILITY else fruit
    center_xy = rng.choice(anchors.center_xy) + rng.uniform((-85, -30), (85, 100)) / scale
    half_size, size_wh = CROP_SIZE_PX / 2 / scale, np.array(image.shape[1::-1])
    center_xy = np.maximum(np.minimum(center_xy, size_wh - half_size), half_size)
    if scale < 0.7:  # prevents aliasing
        image = cv2.GaussianBlur(image, (3, 3) if scale > 0.35 else (5, 5), 0)
    linear = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 9), scale)[:, :2]
    linear[0] *= rng.choice([-1, 1]) * 2 ** rng.uniform(-0.15, 0.15)
    matrix = np.column_stack([linear, CROP_SIZE_PX / 2 - linear @ center_xy])
    crop = cv2.warpAffine(image, matrix, (CROP_SIZE_PX, CROP_SIZE_PX))

    saturation = rng.uniform(0.6, 1.3)
    crop = cv2.transform(crop, saturation * np.eye(3) + (1 - saturation) / 3)
    gain = 2 ** (rng.uniform(-0.4, 0.3) + rng.uniform(-0.15, 0.15, 3))
    tone_curve = 255 * np.linspace(0, 1, 256)[:, None, None] ** 2 ** rng.uniform(-0.5, 0.5) * gain
    crop = cv2.LUT(crop, tone_curve.clip(0, 255).astype(np.uint8))
    mask_fruit(crop, transform_boxes(fruit[rng.random(len(fruit)) > FRUIT_DROPOUT], matrix))
    return crop, transform_boxes(stems, matrix).clip_and_drop_truncated((CROP_SIZE_PX, CROP_SIZE_PX))


@dataclass(frozen=True)
class BatchDataset(torch.utils.data.Dataset):
    """The batch of each step. It depends only on the step, so the number of workers does not change it."""

    samples: list[Sample]
    step_count: int
    batch_size: int

    def __len__(self) -> int:
        return self.step_count

    def __getitem__(self, step: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the images, and the image index and box of each stem."""
        rng = np.random.default_rng([SEED, step])
        sampling_weights = np.sqrt([max(len(sample.stems), 0.5) for sample in self.samples])
        indices = rng.choice(len(self.samples), self.batch_size, p=sampling_weights / sampling_weights.sum())
        crops, stems = zip(*(create_crop(self.samples[index], rng) for index in indices), strict=True)
        image_index = torch.arange(self.batch_size).repeat_interleave(torch.tensor([len(boxes) for boxes in stems]))
        return stack_images(crops), image_index, torch.from_numpy(Detections.concatenate(stems).xyxy)


def train_network(
    network: StalkNet, batches: BatchDataset, weights_path: Path, device: str, worker_count: int
) -> StalkNet:
    """Train with a frozen stem, and return the exponential moving average (EMA) of the weights."""
    step_count = len(batches)
    network.to(device, memory_format=torch.channels_last).stem.requires_grad_(False).eval()
    ema = torch.optim.swa_utils.AveragedModel(
        network, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn(0.99), use_buffers=True
    )
    backbone = [*network.stage8.parameters(), *network.stage16.parameters()]
    head = [parameter for name, parameter in network.named_parameters() if not name.startswith(("stem", "stage"))]
    groups = [{"params": backbone, "lr": BACKBONE_LEARNING_RATE}, {"params": head, "lr": LEARNING_RATE}]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.05, fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 30, 0.51 + 0.49 * math.cos(math.pi * step / step_count))
    )
    loader = torch.utils.data.DataLoader(batches, batch_size=None, num_workers=worker_count)
    losses = []
    for step, batch in enumerate(loader, 1):
        images, image_index, xyxy = (tensor.to(device) for tensor in batch)
        loss = sum(network(images.float(), BatchTargets(image_index, 0 * image_index, xyxy)).values())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        ema.update_parameters(network)
        losses.append(loss.item())
        if step % CHECKPOINT_INTERVAL_STEPS == 0 or step in (20, step_count):
            write_atomically(weights_path, encode_tensors(ema.module.state_dict()))
            print(f"step {step}: loss {np.mean(losses):.3f}, {time.process_time():.0f} CPU seconds", flush=True)
            losses.clear()
    return ema.module.cpu().eval()


def write_model(
    network: StalkNet, samples: list[Sample], step_count: int, output_directory: Path, rng: np.random.Generator
) -> None:
    """Write the int8 graph, calibrated on training crops, and the card."""
    crops = [create_crop(samples[index], rng)[0] for index in rng.choice(len(samples), CALIBRATION_CROP_COUNT)]
    write_atomically(output_directory / GRAPH_FILE, export_int8_graph(network, crops))
    training = {
        "recipe": "recipes/stalks.py",
        "start": f"timm/{IMAGENET_BACKBONE} (Apache-2.0)",
        "data": "github.com/Hope-Diamond/Litchi_picking_points, which states no licence",
        "photos": len(samples),
        "steps": step_count,
        "seed": SEED,
    }
    card = ModelCard("stalk", ["stalk"], network.stride, INFERENCE_FRUIT_SIZE_PX, THRESHOLD, "int8", training=training)
    write_atomically(output_directory / CARD_FILE, (json.dumps(card.to_dict(), indent=1) + "\n").encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, default=0, help="the number of processes that create crops")
    parser.add_argument("--hold-out", action="store_true")
    parser.add_argument("--start", type=Path, help="the output directory of a run to continue from")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(SEED)
    rng = np.random.default_rng(SEED)

    dataset = read_dataset(arguments.data_directory)
    images = dataset.get_split("train")
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    if arguments.hold_out:
        images, held_out_images = split_hold_out(images)
        held_out_names = [image.file.path.name for image in held_out_images]
        (arguments.output_directory / "held_out.json").write_text(json.dumps(held_out_names))
    samples = load_samples(images, dataset.classes.index("stem"))
    network, total_step_count = StalkNet(), arguments.steps
    if arguments.start:
        network.load_state_dict(read_tensors(arguments.start / WEIGHTS_FILE)[0])
        total_step_count += ModelCard.from_directory(arguments.start).training["steps"]
    else:
        network.load_pretrained_backbone()
    batches = BatchDataset(samples, arguments.steps, arguments.batch_size)
    weights_path = arguments.output_directory / WEIGHTS_FILE
    network = train_network(network, batches, weights_path, arguments.device, arguments.workers)
    write_model(network, samples, total_step_count, arguments.output_directory, rng)


if __name__ == "__main__":
    main()
