"""Fit the classifier of detection/up_direction.py on the train splits, and write its weights into the source tree.

python recipes/up_direction.py DATA
"""

import argparse
import json
from pathlib import Path

import numpy as np
from prepare import read_training_images
from scipy.optimize import minimize
from scipy.special import log_softmax

from drupe.boxes.detections import FloatArray
from drupe.detection.up_direction import TEMPLATE_PATH, rotate_templates, sample_patches
from drupe.media.pyramid import ImagePyramid

TRAINING_SETS = (
    "apple",
    "apple-green",
    "cherry",
    "cherry-fruitlet",
    "coffee",
    "litchi-web",
    "mango-closeup",
    "mango-tree",
    "pear",
    "tomato",
)
L2_PENALTY = 0.01


def read_patches(directory: Path) -> FloatArray:
    images = [image for image in read_training_images(directory) if len(image.boxes)]
    return np.concatenate([sample_patches(ImagePyramid(image.file), image.boxes) for image in images])


def fit_template(patches_by_set: list[FloatArray]) -> FloatArray:
    """Fit a softmax over the four rotations of each upright patch. Each set has equal weight, and left equals right."""
    patches = np.concatenate(patches_by_set, dtype=float)
    shape, features = patches.shape[1:], (patches - patches.mean((1, 2), keepdims=True)).reshape(len(patches), -1)
    counts = np.array(list(map(len, patches_by_set)))
    sample_weights = np.repeat(1 / counts / len(counts), counts)

    def compute_loss_and_gradient(template: FloatArray) -> tuple[float, FloatArray]:
        log_probability = log_softmax(features @ rotate_templates(template.reshape(shape)).T, axis=1)
        row_gradients = ((np.exp(log_probability) - [1, 0, 0, 0]).T * sample_weights) @ features
        gradient = sum(np.rot90(row.reshape(shape), turns) for turns, row in enumerate(row_gradients))
        loss = L2_PENALTY * template @ template / 2 - sample_weights @ log_probability[:, 0]
        return loss, L2_PENALTY * template + (gradient + gradient[:, ::-1]).ravel() / 2

    result = minimize(compute_loss_and_gradient, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B")
    return result.x.reshape(shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", metavar="DATA", type=Path)
    data_directory = parser.parse_args().data_directory
    template = fit_template([read_patches(data_directory / name) for name in TRAINING_SETS])
    TEMPLATE_PATH.write_text(json.dumps(template.round(4).tolist()) + "\n")


if __name__ == "__main__":
    main()
