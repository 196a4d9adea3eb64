"""Paper B's trunk (Rebuffi et al. 2017) and its autoencoder's generator (Table S1)."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad, relu

RESNET26_FEATURE_DIM = 256


def _build_conv_norm(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
    """Build a 3 x 3 convolution followed by batch norm."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False), nn.BatchNorm2d(out_channels)
    )


class _ResidualBlock(nn.Module):
    """A basic residual block, which halves the resolution if it adds channels.

    Its shortcut then average-pools and zero-pads the channels.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.extra_channels = out_channels - in_channels
        self.first = _build_conv_norm(
            in_channels, out_channels, stride=2 if self.extra_channels else 1
        )
        self.second = _build_conv_norm(out_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(relu(self.first(x), inplace=True))
        if self.extra_channels:
            x = pad(avg_pool2d(x, 2, ceil_mode=True), (0, 0, 0, 0, 0, self.extra_channels))
        return relu(y + x, inplace=True)


def build_resnet26(channels: int) -> nn.Module:
    """Build the trunk, from (batch, channels, size, size) to (batch, 256, size / 8, size / 8)."""
    widths = [32, *[64] * 4, *[128] * 4, *[RESNET26_FEATURE_DIM] * 4]
    blocks = [_ResidualBlock(*pair) for pair in pairwise(widths)]
    trunk = nn.Sequential(
        _build_conv_norm(channels, 32), *blocks, nn.BatchNorm2d(RESNET26_FEATURE_DIM), nn.ReLU()
    )
    for layer in trunk.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return trunk


def build_generator(channels: int, image_size: int) -> nn.Module:
    """Build the generator, from (batch, 256) latent codes to images in [-1, 1].

    At 32 px, the last hidden layer is omitted.
    """
    widths = [RESNET26_FEATURE_DIM, 512, 256, 128, 64][: 5 if image_size == 64 else 4]
    layers: list[nn.Module] = [nn.Unflatten(1, (RESNET26_FEATURE_DIM, 1, 1))]
    for in_channels, out_channels in pairwise(widths):
        stride, padding = (1, 0) if len(layers) == 1 else (2, 1)
        layers += [nn.ConvTranspose2d(in_channels, out_channels, 4, stride, padding, bias=False)]
        layers += [nn.BatchNorm2d(out_channels), nn.ReLU()]
    return nn.Sequential(
        *layers, nn.ConvTranspose2d(widths[-1], channels, 4, 2, 1, bias=False), nn.Tanh()
    )
