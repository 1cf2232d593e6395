"""Making patches look as if from other scanners and protocols. Patches are (X, Y, Z, channels)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from finevox.preprocess.plan import Normalisation, Plan
from finevox.preprocess.resize import axis_weights, transform_axes
from finevox.training.recipe import Augmentation

_UNENHANCED_HU = (35, 55)
_THICKEST_MM = 8.0


def vary_intensity(image: Tensor, settings: Augmentation, random: np.random.Generator) -> Tensor:
    """Gain, offset and noise."""
    drawn = random.normal(0, settings.intensity, (2, image.shape[-1]))
    gain, offset = torch.tensor(drawn).to(image)
    image = torch.addcmul(offset, image, gain.exp())
    if settings.noise:
        generator = torch.Generator(image.device).manual_seed(int(random.integers(1 << 62)))
        noise = torch.randn(image.shape, generator=generator, device=image.device)
        image.add_(noise, alpha=random.uniform(0, settings.noise))
    return image


def vary_protocol(
    image: Tensor, classes: Tensor, plan: Plan, settings: Augmentation, random: np.random.Generator
) -> tuple[Tensor, Tensor]:
    def is_drawn(share: float) -> bool:
        return share > 0 and random.random() < share

    darkest = image.flatten(0, 2).amin(dim=0) if settings.cut_off else image.new_zeros(())
    if is_drawn(settings.decoys):
        image, classes = decoy(image, plan, random), torch.zeros_like(classes)
    if plan.normalisation[0].method == "fixed" and is_drawn(settings.less_contrast):
        image = with_less_contrast(image, plan.normalisation[0], random)
    if is_drawn(settings.thick_slices):
        image = with_thick_slices(image, plan, random)
    if is_drawn(settings.cut_off):
        length = int(random.uniform(0.1, 0.6) * image.shape[2])
        end = slice(length) if random.random() < 0.5 else slice(image.shape[2] - length, None)
        image[:, :, end], classes[:, :, end] = darkest, 0
    return image, classes


def with_less_contrast(image: Tensor, rule: Normalisation, random: np.random.Generator) -> Tensor:
    """Pulls what is brighter than unenhanced tissue towards it, as in an earlier phase."""
    level, top = (random.uniform(*_UNENHANCED_HU) - rule.mean) / rule.std, rule.span[1]
    faded = image - (image - level).clamp_(min=0) * random.uniform(0.2, 0.9)
    if random.random() < 0.3:
        return faded
    # What the window saturates is mostly bone or an artery, and stays bright.
    edge = (top - rule.span[0]) / 16
    return torch.lerp(faded, image, ((image - top) / edge + 1).clamp_(0, 1))


def with_thick_slices(image: Tensor, plan: Plan, random: np.random.Generator) -> Tensor:
    """Averages into thicker slices, mostly axial ones, and interpolates back."""
    axis = int(random.choice(3, p=(0.1, 0.1, 0.8)))
    length, step_mm = image.shape[axis], plan.spacing_mm[axis]
    thickness_mm = random.uniform(step_mm, max(min(_THICKEST_MM, 4 * step_mm), step_mm))
    slices = max(round(length * step_mm / thickness_mm), 1)
    weights: list[Tensor | None] = [None] * 3
    weights[axis] = axis_weights(slices, length) @ axis_weights(length, slices)
    return transform_axes(weights, image.movedim(-1, 0)).movedim(0, -1)


def decoy(like: Tensor, plan: Plan, random: np.random.Generator) -> Tensor:
    """A mottled ellipsoid in two shells, as a head, a limb or a phantom is."""
    shape, channels = like.shape[:3], like.shape[3]
    radii_mm = random.uniform(50, 110, 3) * (1, 1, random.choice([1, 5]))
    x, y, z = (
        ((torch.arange(n).to(like) - random.uniform(0, n)) * step / radius).square()
        for n, step, radius in zip(shape, plan.spacing_mm, radii_mm, strict=True)
    )
    depth_mm = (1 - (x[:, None, None] + y[:, None] + z).sqrt())[..., None] * radii_mm.min()
    mottle = torch.tensor(random.normal(0, 0.04, (1, channels, 8, 8, 8))).to(like)
    core = functional.interpolate(mottle, shape, mode="trilinear")[0].movedim(0, -1)
    skin, shell = random.uniform(0, 0.5), random.choice([1, random.random()])
    grey, start_mm = torch.zeros_like(like), 0.0
    for level in (skin, shell, core + random.uniform(0.15, 0.6)):
        grey += (level - grey) * ((depth_mm - start_mm) / min(plan.spacing_mm)).clamp(0, 1)
        start_mm += random.uniform(3, 9)
    low, high = torch.tensor([rule.span for rule in plan.normalisation]).to(like).T
    return torch.lerp(low, high, grey.clamp_(0, 1))
