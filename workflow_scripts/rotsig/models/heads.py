"""The pair probe's network."""

from itertools import pairwise

from torch import nn

PROBE_HIDDEN_DIMS = (256, 128, 64, 32, 16)


def build_probe_network(input_dim: int) -> nn.Sequential:
    """Build a six-layer MLP from (batch, input_dim) features to (batch, 1) logits."""
    layers: list[nn.Module] = []
    for in_features, out_features in pairwise((input_dim, *PROBE_HIDDEN_DIMS, 1)):
        layer = nn.Linear(in_features, out_features)
        # With PyTorch's default initialization, six layers often stay at chance accuracy.
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        nn.init.zeros_(layer.bias)
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers[:-1])
