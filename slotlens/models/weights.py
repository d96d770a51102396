"""Weight initialisation."""

from torch import nn


def initialise_he(network: nn.Module) -> None:
    """He-normal weights and zero biases. torch's default shrinks the signal at each ReLU layer."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
