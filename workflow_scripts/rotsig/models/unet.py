"""U-Nets on timm encoders, from segmentation-models-pytorch."""

from collections.abc import Mapping
from typing import Any

import segmentation_models_pytorch as smp
import timm
import torch
from segmentation_models_pytorch.base import SegmentationHead, SegmentationModel
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoder
from torch import Tensor, nn
from torch.nn.functional import interpolate

from rotsig.errors import RotsigError
from rotsig.models.model_spec import ModelSpec, TimmArgument, resolve_model_spec

_DECODER_CHANNELS = (256, 128, 64, 32, 16)
_SKIP_CHANNELS_BY_STRIDE = {4: 96, 8: 192, 16: 384, 32: 768}


class _ViTFeaturePyramid(nn.Module):
    """A ViT as a multi-scale U-Net encoder.

    All ViT blocks have the same stride, so the outputs of four of them are projected and resampled
    to strides 4, 8, 16 and 32.
    """

    def __init__(self, architecture: str, channels: int, **options: TimmArgument) -> None:
        super().__init__()
        self.model = timm.create_model(architecture, num_classes=0, in_chans=channels, **options)
        feature_info: Any = self.model.feature_info
        self.block_indices = [
            max(len(feature_info) * quarter // 4 - 1, 0) for quarter in range(1, 5)
        ]
        self.projections = nn.ModuleList(
            nn.Conv2d(feature_info[index]["num_chs"], out_channels, 1)
            for index, out_channels in zip(
                self.block_indices, _SKIP_CHANNELS_BY_STRIDE.values(), strict=True
            )
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        model: Any = self.model
        unique_indices = sorted(set(self.block_indices))
        feature_maps = model.forward_intermediates(
            x, indices=unique_indices, norm=True, intermediates_only=True
        )
        pyramid = [x, x[:, :0, ::2, ::2]]  # There is no skip connection at stride 2.
        for index, projection, stride in zip(
            self.block_indices, self.projections, _SKIP_CHANNELS_BY_STRIDE, strict=True
        ):
            size = -(-x.shape[2] // stride)
            projected = projection(feature_maps[unique_indices.index(index)])
            pyramid.append(interpolate(projected, size, mode="bilinear"))
        return pyramid


class ViTUnet(SegmentationModel):
    """The decoder and head of `smp.Unet` on a ViT encoder, which `smp.Unet` does not support."""

    requires_divisible_input_shape = False

    def __init__(self, architecture: str, channels: int, **options: TimmArgument) -> None:
        super().__init__()
        self.encoder = _ViTFeaturePyramid(architecture, channels, **options)
        self.decoder = UnetDecoder(
            [channels, 0, *_SKIP_CHANNELS_BY_STRIDE.values()], _DECODER_CHANNELS
        )
        self.segmentation_head = SegmentationHead(_DECODER_CHANNELS[-1], 1)
        self.classification_head = None

    def initialize(self) -> None:
        """Reinitialize the decoder, the head and the projections, but not the ViT."""
        super().initialize()
        for projection in self.encoder.projections:
            assert isinstance(projection, nn.Conv2d)
            projection.reset_parameters()


def build_unet(name: str | ModelSpec, size: int, channels: int) -> Any:
    """Build a U-Net from (batch, channels, size, size) images to (batch, 1, size, size) logits.

    `name` is a timm architecture. The timm model is `.encoder.model`, with random weights, and
    `.initialize()` reinitializes all other parameters.
    """
    model_spec = resolve_model_spec(name) if isinstance(name, str) else name
    name, options = model_spec.architecture, model_spec.get_timm_arguments(size)
    try:
        with torch.device("meta"):
            feature_info = timm.create_model(name, features_only=True).feature_info
        if len(set(feature_info.reduction())) == 1:  # type: ignore[union-attr, operator]
            return ViTUnet(name, channels, **options)
        return smp.Unet(f"tu-{name}", encoder_weights=None, in_channels=channels, **options)
    except (AssertionError, AttributeError, RuntimeError, ValueError) as error:
        raise RotsigError(
            f"segmentation.encoders: {name} provides no feature maps that a U-Net can use: {error}"
        ) from error


def load_backbone(unet: nn.Module, state_dict: Mapping[str, Tensor]) -> None:
    """Load a timm classifier's `state_dict` into the encoder of `unet`; no key may be missing."""
    # timm's feature extractor renames stages.0 to stages_0.
    flattened_state = {name.replace(".", "_"): tensor for name, tensor in state_dict.items()}
    backbone = unet.get_submodule("encoder.model")
    backbone.load_state_dict(
        {name: flattened_state[name.replace(".", "_")] for name in backbone.state_dict()}
    )
