"""The dense CRF over all pairs of voxels, straight from its equations."""

import torch


def brute_force_crf(crf, logits, image, spacing_mm, *, symmetric=False):
    """Probabilities for logits (classes, ...). `symmetric` normalises as pydensecrf does."""
    axes = [
        torch.arange(n) * float(step) for n, step in zip(logits.shape[1:], spacing_mm, strict=True)
    ]
    positions = torch.stack(torch.meshgrid(axes, indexing="ij")).flatten(1).T
    features = torch.cat(
        [positions / crf.theta_alpha_mm, image.flatten(1).T / (crf.theta_beta or 20)], 1
    )
    mixing = 0
    for weight, points in ((crf.k1, features), (crf.k2, positions / crf.theta_gamma_mm)):
        points = points - points.mean(dim=0)
        kernel = torch.cdist(points, points).square_().mul_(-0.5).clamp_(min=-60).exp_()
        sums = kernel.sum(dim=1, keepdim=True)
        kernel = kernel.div_(sums.sqrt()).div_(sums.T.sqrt()) if symmetric else kernel.div_(sums)
        mixing = kernel.mul_(weight.detach()).add_(mixing)
    unary, k0 = logits.flatten(1), crf.k0.detach()
    if crf.nested:
        unary = torch.stack([torch.zeros_like(unary), unary], dim=1)
    k0 = k0 * (1 - torch.eye(k0.shape[-1]))
    belief = unary.softmax(dim=-2)
    for _ in range(crf.rounds):
        belief = (unary - k0 @ (belief @ mixing.T)).softmax(dim=-2)
    return (belief[:, 1] if crf.nested else belief).view(logits.shape)


def contested_agreement(start, exact, fast):
    """The share that agree, and the count, of voxels that either changes or leaves under 0.9."""
    before, right, ours = (each.argmax(dim=0) for each in (start, exact, fast))
    unsure = (exact.amax(dim=0) < 0.9) | (fast.amax(dim=0) < 0.9)
    contested = (right != before) | (ours != before) | unsure
    return float((right == ours)[contested].float().mean()), int(contested.sum())
