"""Photometric augmentation of a whole batch, on the training device. Boxes are unaffected."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_LUMA_WEIGHTS = (0.3, 0.59, 0.11)
# RGB change for each unit of (red - green): red skin becomes orange, yellow, green, purple, black or brown.
_RED_SHIFTS = (
    (0.15, 0.45, -0.2),
    (0.05, 0.9, -0.1),
    (-0.6, 0.65, 0.0),
    (-0.7, 0.0, 0.45),
    (-0.85, -0.1, 0.0),
    (-0.3, 0.35, 0.05),
)
_STRONG_IMAGE_FRACTION = 0.75  # the other images get mild changes only
_MIN_MEAN_LEVEL = 0.07  # of an image after darkening, on a scale from 0 to 1
_BLUR_RADIUS_PX = 4
_BLUR_FRACTION = 0.35  # of the batch


class _ParameterSampler:
    """Draws one value per image, shaped (batch, channels, 1, 1)."""

    def __init__(self, images: Tensor, strong_probability: float, seed: int) -> None:
        self.batch_size, self.device = len(images), images.device
        self.generator = torch.Generator(self.device).manual_seed(seed)
        self.strong_probability = strong_probability
        self._allows_strong = self.draw_mask(_STRONG_IMAGE_FRACTION)

    def draw_uniform(self, low: float = 0.0, high: float = 1.0, channels: int = 1) -> Tensor:
        values = torch.empty(self.batch_size, channels, 1, 1, device=self.device)
        return values.uniform_(low, high, generator=self.generator)

    def draw_normal(self, std: float, channels: int = 1, size: int = 1) -> Tensor:
        values = torch.empty(self.batch_size, channels, size, size, device=self.device)
        return values.normal_(0, std, generator=self.generator)

    def draw_mask(self, probability: float) -> Tensor:
        return self.draw_uniform() < probability

    def draw_strong_mask(self, relative_probability: float = 1.0) -> Tensor:
        return self.draw_mask(relative_probability * self.strong_probability) & self._allows_strong


def augment_photometry(images: Tensor, strong_probability: float, seed: int) -> Tensor:
    """Randomize the color, exposure, sharpness and noise of uint8 RGB `images`, shaped (batch, 3, height, width).

    Mild changes always apply. Each strong change applies to an image with about `strong_probability`.
    Returns float32 levels from 0 to 255, in channels-last memory format.
    """
    sampler = _ParameterSampler(images, strong_probability, seed)
    levels = images.to(torch.float32, memory_format=torch.contiguous_format) / 255
    levels = _augment_color(levels, sampler)
    levels = _augment_exposure(levels, sampler)
    levels = _augment_sharpness(levels, sampler)
    if strong_probability:
        noise_std = sampler.draw_strong_mask() * sampler.draw_uniform() ** 2 * 0.04
        levels.addcmul_(torch.empty_like(levels).normal_(generator=sampler.generator), noise_std)
    return levels.clamp_(0, 1).mul_(255).round_().contiguous(memory_format=torch.channels_last)


def _augment_color(levels: Tensor, sampler: _ParameterSampler) -> Tensor:
    """Recolor red regions only, then scale the saturation and rotate the hue about the gray axis."""
    if sampler.strong_probability:
        shift_index = sampler.draw_uniform(0, len(_RED_SHIFTS) - 1e-3).long().flatten()
        shift = levels.new_tensor(_RED_SHIFTS)[shift_index, :, None, None]
        strength = sampler.draw_strong_mask(1.4) * sampler.draw_uniform(0.5, 1.1)
        levels = levels.addcmul((levels[:, :1] - levels[:, 1:2]).relu_(), shift * strength)

    saturation = (sampler.draw_normal(0.25) - 0.05).exp()
    saturation *= 1 - sampler.draw_strong_mask(0.4) * sampler.draw_uniform(0.3, 1)
    angle = sampler.draw_normal(0.13) + sampler.draw_strong_mask(0.3) * sampler.draw_normal(0.6)
    identity = torch.eye(3, device=levels.device)
    cross_product = (identity.roll(1, 0) - identity.roll(1, 1)) / math.sqrt(3)
    rotation = angle.cos() * identity + angle.sin() * cross_product + (1 - angle.cos()) / 3
    to_gray = levels.new_tensor(_LUMA_WEIGHTS)
    matrix = (rotation @ (to_gray + saturation * (identity - to_gray)))[:, 0, :, :, None, None]
    mixed = levels[:, :1] * matrix[:, :, 0]
    return mixed.addcmul_(levels[:, 1:2], matrix[:, :, 1]).addcmul_(levels[:, 2:], matrix[:, :, 2]).clamp_(0, 1)


def _augment_exposure(levels: Tensor, sampler: _ParameterSampler) -> Tensor:
    """Gamma, gain, white balance, uneven illumination, backlighting and veiling glare."""
    log_gamma = sampler.draw_normal(0.2) + sampler.draw_strong_mask() * sampler.draw_normal(0.35)
    log_gain = sampler.draw_normal(0.22) + sampler.draw_normal(0.06, 3)
    log_gain += sampler.draw_strong_mask(0.6) * sampler.draw_normal(0.16, 3)
    log_gain -= sampler.draw_strong_mask(0.7) * sampler.draw_uniform(0.3, 1.9)
    if sampler.strong_probability:
        illumination = sampler.draw_strong_mask(1.2) * (sampler.draw_normal(0.5, size=5) - 0.15)
        log_gain = log_gain + functional.interpolate(illumination, levels.shape[2:], mode="bilinear")
    exposed = levels.pow(log_gamma.exp()).mul_(log_gain.exp())
    if sampler.strong_probability:
        # Backlighting compresses everything but the highlights, which saturate.
        is_backlit = sampler.draw_strong_mask(0.5)
        highlights = (levels.amin(1, keepdim=True) - sampler.draw_uniform(0.45, 0.8)).relu_()
        exposed.mul_(1 - is_backlit * sampler.draw_uniform(0.3, 0.75)).addcmul_(highlights, 6.0 * is_backlit)
    mean_level = exposed.mean((1, 2, 3), keepdim=True) + 1e-6
    recovery = (levels.mean((1, 2, 3), keepdim=True).clamp(max=_MIN_MEAN_LEVEL) / mean_level).clamp(min=1)
    glare = sampler.draw_mask(0.22) * sampler.draw_uniform(0, 0.3 + 0.3 * sampler.strong_probability)
    glare_color = sampler.draw_uniform(0.7, 1.15, 3) * (3 * mean_level).clamp(max=1)
    return exposed.mul_((1 - glare) * recovery).add_(glare * glare_color).clamp_(0, 1)


def _augment_sharpness(levels: Tensor, sampler: _ParameterSampler) -> Tensor:
    """Blur a random subset with oriented Gaussian kernels (defocus and motion), or sharpen it by unsharp masking."""
    blur_indices = sampler.draw_uniform().flatten().argsort()[: math.ceil(_BLUR_FRACTION * len(levels))]
    offsets = torch.arange(-_BLUR_RADIUS_PX, _BLUR_RADIUS_PX + 1, device=levels.device)
    angle = sampler.draw_uniform(0, math.pi)
    major_std = 0.5 + sampler.draw_uniform() ** 2 * (0.6 + 6 * sampler.strong_probability)
    minor_std = (major_std * sampler.draw_uniform(0.2, 1.2)).clamp(0.4, 1.6)
    major = (offsets * angle.cos() + offsets[:, None] * angle.sin()) / major_std
    minor = (offsets * angle.sin() - offsets[:, None] * angle.cos()) / minor_std
    kernels = (-(major**2 + minor**2) / 2).exp()
    kernels = (kernels / kernels.sum((2, 3), keepdim=True))[blur_indices].repeat_interleave(3, 0)
    weight = torch.where(sampler.draw_mask(0.35), sampler.draw_uniform(-1.2, 0), 1)[blur_indices]
    subset = levels[blur_indices]
    padded = functional.pad(subset.flatten(0, 1)[None], [_BLUR_RADIUS_PX] * 4, "replicate")
    levels[blur_indices] = subset.lerp(functional.conv2d(padded, kernels, groups=len(kernels)).view_as(subset), weight)
    return levels
