"""U-Net decoder blocks that fuse 2x nearest-neighbor upsampling with their first convolution."""

from typing import cast

import torch
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoderBlock
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d

# Along one axis, row i marks which of the 3 taps overlap an upsampled pixel at output offset i.
_TAP_OVERLAP = torch.tensor([[0.0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]])
# Wider blocks have small feature maps, so expanding their kernels costs more than it saves.
_MAX_FUSED_CHANNELS = 64


def fuse_upsampling(unet: nn.Module) -> None:
    """Rewrite, in place, the narrow decoder blocks whose first convolution is an `nn.Conv2d`.

    `unet` is a model from `build_unet`.
    """
    for layer in unet.modules():
        conv = layer.get_submodule("conv1.0") if type(layer) is UnetDecoderBlock else None
        if type(conv) is nn.Conv2d and conv.out_channels <= _MAX_FUSED_CHANNELS:
            layer.__class__ = _FusedUpsamplingBlock


class _FusedUpsamplingBlock(UnetDecoderBlock):
    """A decoder block that upsamples and convolves with one 4 x 4 transposed convolution.

    A 3 x 3 kernel covers only 2 x 2 distinct pixels of the upsampled map: 4 products instead of 9.
    """

    def forward(
        self, x: Tensor, height: int, width: int, skip_connection: Tensor | None = None
    ) -> Tensor:
        if (height, width) != (2 * x.shape[2], 2 * x.shape[3]):
            return super().forward(x, height, width, skip_connection)
        conv, norm, activation = self.conv1
        input_weight, skip_weight = conv.weight.tensor_split([x.shape[1]], dim=1)
        kernels = input_weight.flatten(2) @ _TAP_OVERLAP.kron(_TAP_OVERLAP).T.to(x)
        y = conv_transpose2d(x, kernels.unflatten(2, (4, 4)).transpose(0, 1), stride=2, padding=1)
        if skip_weight.numel():
            y = y + conv2d(cast(Tensor, skip_connection), skip_weight, padding=1)
        return self.conv2(activation(norm(y)))
