import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from finevox.nets import ARCHITECTURES, Layout
from finevox.nets.blocks import InterleavedGroupConv, SECDCBlock
from finevox.nets.cost import multiply_adds


def build(arch):
    architecture = ARCHITECTURES[arch]
    levels = architecture.levels or 3
    depth = 1 if architecture.planar else 3
    widths = tuple(6 << min(level, 3) for level in range(levels))
    strides = tuple((2, 2, 2 if depth == 3 and level < 3 else 1) for level in range(levels - 1))
    torch.manual_seed(0)
    return architecture.build(
        Layout(2, 3, widths, ((3, 3, depth),) * levels, strides, (1,) * levels)
    )


def convolutions(network):
    return [layer for layer in network.modules() if isinstance(layer, nn.Conv3d)]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_logits_keep_the_size_and_every_weight_learns(arch):
    network = build(arch)
    logits = network(torch.randn(2, 2, 32, 32, 8))
    assert logits.shape == (2, 3, 32, 32, 8)
    logits.square().mean().backward()
    assert all(
        each.grad is not None and each.grad.isfinite().all() for each in network.parameters()
    )


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_only_3d_networks_look_across_slices(arch):
    network, image = build(arch).eval(), torch.randn(1, 2, 32, 32, 8)
    changed = image.clone()
    changed[..., 3] += 5
    difference = (network(changed) - network(image))[..., 4].abs().max()
    assert (difference < 1e-6) == ARCHITECTURES[arch].planar


@pytest.mark.parametrize("arch", ["secdc", "3d-unet", "3d-fcn", "segnet"])
def test_multiply_adds_agree_with_torch(arch):
    network = build(arch).eval()
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 2, 32, 32, 8))
    assert 2 * multiply_adds(network, 2, (32, 32, 8)) == counter.get_total_flops()


def test_gfcn_has_the_papers_layers():
    layers = convolutions(build("gfcn"))
    assert len(layers) == 19
    assert [n for n, layer in enumerate(layers, start=1) if layer.groups == 3] == [
        5,
        7,
        10,
        12,
        15,
        17,
    ]
    widths = [1, 1, 1, 2, 2, 4, 4, 8, 8, 8, 4, 4, 4, 2, 2, 1, 1, 1]
    assert [layer.out_channels // 6 for layer in layers[:-1]] == widths
    assert layers[-1].kernel_size == (1, 1, 1)
    assert all(layer.groups == 1 for layer in convolutions(build("3d-fcn")))


def test_segnet_has_vgg16s_convolutions_each_way():
    network = build("segnet")
    assert len(convolutions(network.encoder)) == 13
    assert len(convolutions(network)) == 26


@pytest.mark.parametrize("channels", [6, 24])
def test_grouped_layer_equals_three_convolutions_interleaved(channels):
    layer, features = InterleavedGroupConv(channels, (3, 3, 3)), torch.randn(2, channels, 5, 5, 5)
    expected = torch.empty(2, channels, 5, 5, 5)
    for i, (part, weight) in enumerate(
        zip(features.chunk(3, 1), layer.weight.chunk(3), strict=True)
    ):
        for j, output in enumerate(nn.functional.conv3d(part, weight, padding=1).unbind(1)):
            expected[:, 3 * j + i] = output
    torch.testing.assert_close(layer(features), expected, atol=1e-5, rtol=1e-4)


def test_secdc_block_has_its_four_parts():
    block = SECDCBlock(16, (3, 3, 3)).eval()
    shapes = [
        (c.in_channels, c.out_channels, c.kernel_size[0], c.dilation[0])
        for c in convolutions(block)
    ]
    assert shapes == [(16, 8, 1, 1), (8, 8, 3, 1), (8, 8, 3, 2), (8, 16, 1, 1)]
    # Only the gate can carry a change further than the dilated kernel reaches.
    features = torch.randn(
        1, 16, 9, 9, 9, generator=torch.Generator().manual_seed(0)
    ).requires_grad_()
    block(features)[..., 0, 0, 0].sum().backward()
    assert features.grad[..., 8, 8, 8].abs().sum() > 0
