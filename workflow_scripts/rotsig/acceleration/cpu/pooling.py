"""Global average pooling whose gradients stay channels-last.

PyTorch's pooling returns channels-first gradients, which every preceding layer then reads with
non-contiguous memory access.
"""

from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn


def keep_gradients_channels_last(model: nn.Module) -> None:
    """Rewrite the global pooling and squeeze-and-excitation layers of `model` in place."""
    for layer in model.modules():
        if type(layer) is nn.AdaptiveAvgPool2d and layer.output_size in {1, (1, 1)}:
            layer.__class__ = _ChannelsLastGlobalPool
        elif type(layer) is SqueezeExcite:
            layer.__class__ = _ChannelsLastSqueezeExcite


class _ChannelsLastGlobalPool(nn.AdaptiveAvgPool2d):
    def forward(self, x: Tensor) -> Tensor:
        return _compute_spatial_mean(x)


class _ChannelsLastSqueezeExcite(SqueezeExcite):
    def forward(self, x: Tensor) -> Tensor:
        channel_means = _compute_spatial_mean(x)
        return x * self.gate(self.conv_expand(self.act1(self.conv_reduce(channel_means))))


def _compute_spatial_mean(x: Tensor) -> Tensor:
    """Average (batch, channels, height, width) feature maps to (batch, channels, 1, 1)."""
    # The gradient of `sum` is a view, whereas that of `mean` allocates a full feature map.
    pixels = x.permute(0, 2, 3, 1)
    return (pixels.sum(dim=(1, 2), keepdim=True) / (x.shape[2] * x.shape[3])).permute(0, 3, 1, 2)
