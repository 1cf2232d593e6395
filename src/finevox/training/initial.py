"""A network's weights before its first step."""

import torch
from torch import Tensor, nn

from finevox.inference.info import ModelInfo
from finevox.inference.member import Member
from finevox.inference.model import Model
from finevox.preprocess.coding import Coding
from finevox.training.fine_tuning import inherited_weights
from finevox.training.recipe import Recipe


def initial_member(
    info: ModelInfo, recipe: Recipe, prior_logits: Tensor, start_from: Model | None, seed: int
) -> Member:
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        member = Member(info.plan, Coding(info.targets))
        if recipe.initialisation == "gaussian":
            for layer in member.network.modules():
                if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d | nn.Linear):
                    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        # The full prior would leave rare classes too little probability to have a Dice gradient.
        member.get_parameter("network.head.bias").copy_(prior_logits / 2)
    if start_from:
        member.load_state_dict(inherited_weights(start_from, info), strict=False)
    return member
