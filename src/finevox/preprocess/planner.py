"""Deriving a plan from the data, the device and the time allowed."""

from collections.abc import Sequence
from math import prod

import numpy as np

from finevox.errors import InputError
from finevox.geometry import Array
from finevox.nets import ARCHITECTURES, Layout, Triple
from finevox.preprocess.choices import MAX_WIDTH, Choices
from finevox.preprocess.coding import Coding
from finevox.preprocess.fingerprint import Fingerprint, sided_axes
from finevox.preprocess.plan import MAX_PATCH_VOXELS, CRFWidths, Normalisation, Plan
from finevox.preprocess.survival import Survival

# Voxels coarsen, in steps of this factor, until a patch holds this share of a typical scan.
_COARSENING = 1.1
_PATCH_SHARE = 1 / 12
_STEP_GROWTH = 10
_LARGEST_PLANNED_PATCH = 160**3
_BYTES_PER_VOXEL_AND_WIDTH = 80


def make_plan(
    cases: Sequence[Fingerprint],
    coding: Coding,
    *,
    arch: str,
    work: float,
    memory_bytes: int,
    choices: Choices,
    ranks: int = 1,
) -> Plan:
    """Plan for `work`: the voxels that the smallest network could train on in the time allowed.

    `ranks` devices, each of `memory_bytes`, share that work and each batch.
    """
    architecture = ARCHITECTURES[arch]
    is_large = work > 5e10
    width = choices.width or architecture.width * (2 if is_large else 1)
    if width % architecture.groups:
        raise InputError(
            f"The width of {arch} must be a multiple of {architecture.groups}, not {width}."
        )
    # A longer run spends its time on larger steps as much as on more of them.
    step_voxels = min(
        _STEP_GROWTH * (work / (8 if is_large else 1)) ** 0.5,
        0.6 * ranks * memory_bytes / (_BYTES_PER_VOXEL_AND_WIDTH * width + 24 * coding.outputs),
    )
    patch_voxels = min(step_voxels / (choices.batch or max(ranks, 2)), _LARGEST_PLANNED_PATCH)
    crop = all(case.labels_in_content for case in cases)
    extent_mm = np.median(
        [np.multiply(case.shape if crop else case.full_shape, case.spacing_mm) for case in cases], 0
    )
    enough_voxels = patch_voxels / _PATCH_SHARE if choices.coarsen else np.inf
    spacing_mm = np.array(choices.spacing_mm or _spacing(cases, coding, extent_mm, enough_voxels))
    shape = extent_mm / spacing_mm
    if choices.patch:
        wanted = np.where(choices.patch, choices.patch, shape)
    else:
        wanted = np.array(_patch(shape, spacing_mm, patch_voxels))
    axes = np.ones(3, bool)
    if architecture.planar:
        # Slices lie across the thickest axis, or are axial where none stands out.
        axes[np.argmax(spacing_mm * (1, 1, 1.2))] = False
    kernels, strides = _pooling(
        wanted, np.ones(3) if choices.cubic else spacing_mm, architecture.levels, axes
    )
    levels = range(len(kernels))
    # Blocks on the finest level cost as much as all the others, and pay only in long runs.
    full_depth = choices.full_depth or work > 1e10 or not strides
    layout = Layout(
        inputs=len(cases[0].intensities),
        outputs=coding.outputs,
        widths=tuple(min(width << level, MAX_WIDTH // width * width) for level in levels),
        kernels=kernels,
        strides=strides,
        depths=tuple(int(level > 0 or full_depth) for level in levels),
    )
    patch = np.maximum(np.round(wanted / layout.total_stride), 1) * layout.total_stride
    if prod(patch) > MAX_PATCH_VOXELS:
        raise InputError(f"The recipe's patch is above the limit of {MAX_PATCH_VOXELS:,} voxels.")
    alpha_mm, gamma_mm = np.multiply(choices.crf_voxels, spacing_mm.min()).round(2).tolist()
    crf = CRFWidths(
        theta_alpha_mm=alpha_mm, theta_beta=choices.crf_grey_levels, theta_gamma_mm=gamma_mm
    )
    return Plan(
        spacing_mm=tuple(spacing_mm.round(4).tolist()),
        normalisation=fit_normalisation(cases, choices),
        crop=crop,
        patch=tuple(patch.astype(int).tolist()),
        batch=choices.batch
        or ranks * int(np.clip(step_voxels // prod(patch) // ranks, 2 if ranks == 1 else 1, 16)),
        sided_axes=sided_axes(cases, coding.targets),
        arch=arch,
        layout=layout,
        crf=crf if architecture.has_crf else None,
    )


def work_of_steps(steps: int) -> float:
    """The work for which `make_plan` expects about this many steps."""
    return (_STEP_GROWTH * steps) ** 2


def _spacing(
    cases: Sequence[Fingerprint], coding: Coding, extent_mm: Array, enough_voxels: float
) -> list[float]:
    """The finest axes coarsen first, so that thick slices are not made thicker."""
    spacings = np.array([case.spacing_mm for case in cases])
    native = np.median(spacings, axis=0)
    # Where slices are thick, the thinner ones among them set the spacing, as in nnU-Net.
    thick = native > 3 * native.min()
    native[thick] = np.maximum(np.percentile(spacings, 10, axis=0)[thick], native.min())
    candidates = [native]
    while prod(extent_mm / candidates[-1]) > enough_voxels:
        candidates.append(np.maximum(native, candidates[-1].min() * _COARSENING))
    survive = Survival(cases, coding.targets)
    return next(filter(survive, candidates[:0:-1]), native).tolist()


def _patch(shape: Array, spacing_mm: Array, voxels: float) -> list[float]:
    """As near to a cube in millimetres as the typical scan's shape allows."""
    patch = shape.copy()
    while prod(patch) > voxels:
        patch[np.argmax(patch * spacing_mm)] *= 0.98
    return patch.tolist()


def _pooling(
    patch: Array, spacing_mm: Array, levels: int | None, axes: Array
) -> tuple[tuple[Triple, ...], tuple[Triple, ...]]:
    """An axis is pooled, and convolved, only once the others' voxels are half as thick as its."""
    size, spacing = patch.astype(float), spacing_mm.astype(float)
    kernels: list[Triple] = []
    strides: list[Triple] = []
    convolved = np.zeros(3, bool)
    while True:
        poolable = axes & (size >= (2 if levels else 7.5))
        fine = axes & (spacing < 2 * spacing[poolable if poolable.any() else axes].min())
        convolved |= fine
        kernels.append(tuple(np.where(convolved, 3, 1).tolist()))
        if len(kernels) == (levels or 6) or (not levels and poolable.sum() < 2):
            return tuple(kernels), tuple(strides)
        stride = np.where(fine & poolable, 2, 1)
        strides.append(tuple(stride.tolist()))
        size, spacing = size / stride, spacing * stride


def fit_normalisation(cases: Sequence[Fingerprint], choices: Choices) -> tuple[Normalisation, ...]:
    samples = np.concatenate([case.intensities for case in cases], axis=1)
    is_ct = np.mean([case.is_ct for case in cases]) > 0.5
    if not is_ct:
        if choices.window_hu or choices.equalise:
            raise InputError("The recipe sets a window in HU, but the scans are not CT.")
        return (Normalisation(method="standardise"),) * len(samples)
    rules = []
    for values in samples:
        low, high = np.percentile(values, [0.5, 99.5]).round(1).tolist()
        # Labels of nearly one value, as from a threshold, must still show against their background.
        margin = max(100 - (high - low), 0) / 2
        mean, std = round(values.mean(), 1), round(max(values.std(), 10), 1)
        window = choices.window_hu or (low - margin, high + margin)
        rules.append(
            Normalisation(method="equalise", window=window)
            if choices.equalise
            else Normalisation(method="fixed", window=window, mean=mean, std=std)
        )
    return tuple(rules)
