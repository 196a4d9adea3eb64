"""Transformer blocks that skip the tokens that cannot affect the output features."""

from typing import cast

import torch
from timm.models.swin_transformer import SwinTransformerBlock, window_partition
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from rotsig.acceleration.tracing import trace_input_shapes

_PADDING_INDEX = -1


def skip_unused_tokens(model: nn.Module, example_input: Tensor) -> None:
    """Rewrite a ViT's last block and padded Swin blocks, in place, for `example_input`'s size.

    The parameters keep their names and shapes.
    """
    if type(model) is VisionTransformer and model.global_pool == "token":
        *_, last_block = model.blocks
        if type(last_block) is Block:
            last_block.__class__ = ClassTokenBlock
    for name, shapes in trace_input_shapes(model, example_input, SwinTransformerBlock).items():
        block = cast(SwinTransformerBlock, model.get_submodule(name))
        if len(shapes) == 1 and not block.dynamic_mask and block.attn.qkv.bias is not None:
            window_indices = _compute_window_indices(block, *shapes.pop()[1:3])
            if (window_indices == _PADDING_INDEX).any():
                block.__class__ = UnpaddedSwinBlock
                cast(UnpaddedSwinBlock, block).group_windows(window_indices)


class ClassTokenBlock(Block):
    """A ViT's last block, which keeps only the class token after attention."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        x = x[:, :1] + self.drop_path1(self.ls1(self.attn(self.norm1(x))[:, :1]))
        return x + self.drop_path2(self.ls2(self.mlp(self.norm2(x))))


class UnpaddedSwinBlock(SwinTransformerBlock):
    """A Swin block that computes attention without the padding tokens.

    Swin pads a feature map to a multiple of the window size: at 32 px, two thirds of the tokens
    are padding. Their queries are discarded. Their keys and values all equal the projection's
    bias, so one key per window represents them all.
    """

    attn_mask: Tensor | None

    def group_windows(self, window_indices: Tensor) -> None:
        """Group the windows by padding pattern, given the token index of each window slot."""
        slot_masks, group_indices = (window_indices != _PADDING_INDEX).unique(
            dim=0, return_inverse=True
        )
        self.window_groups = [
            (group_indices == index, slot_mask) for index, slot_mask in enumerate(slot_masks)
        ]
        group_tokens = [
            window_indices[window_mask][:, slot_mask].flatten()
            for window_mask, slot_mask in self.window_groups
        ]
        self.token_order = torch.cat(group_tokens)
        self.group_sizes = [len(tokens) for tokens in group_tokens]

    def _attn(self, x: Tensor) -> Tensor:
        groups = x.flatten(1, 2).index_select(1, self.token_order).split(self.group_sizes, dim=1)
        group_outputs = [
            self._compute_group_attention(tokens, *masks)
            for tokens, masks in zip(groups, self.window_groups, strict=True)
        ]
        outputs = torch.cat(group_outputs, dim=1).index_select(1, self.token_order.argsort())
        return self.attn.proj(outputs).view_as(x)

    def _compute_group_attention(self, x: Tensor, window_mask: Tensor, slot_mask: Tensor) -> Tensor:
        """Apply self-attention, without the output projection, to one group of windows.

        Args:
            x: The group's non-padding tokens, as (batch, tokens, channels).
            window_mask: True for the windows in the group.
            slot_mask: True for the slots of those windows that are not padding.
        """
        attention, head_count = self.attn, self.attn.num_heads
        shape = len(x), -1, int(slot_mask.sum()), head_count, x.shape[2] // head_count
        x = x.contiguous()
        projections = zip(attention.qkv.weight.chunk(3), attention.qkv.bias.chunk(3), strict=True)
        # Each of q, k and v is (batch, windows, heads, non-padding tokens, head_dim).
        q, k, v = (linear(x, *projection).view(shape).transpose(2, 3) for projection in projections)
        attention_bias = attention._get_rel_pos_bias()
        if self.attn_mask is not None:
            attention_bias = attention_bias + self.attn_mask[window_mask, None]
        key_bias, padding_bias = (
            attention_bias[:, :, slot_mask][..., key_mask] for key_mask in (slot_mask, ~slot_mask)
        )
        if not slot_mask.all():
            key_bias = torch.cat([key_bias, padding_bias.logsumexp(dim=3, keepdim=True)], dim=3)
            padding_tokens = attention.qkv.bias.view(3, head_count, 1, -1)[1:]
            k, v = (
                torch.cat([tokens, padding_token.expand(*tokens.shape[:3], 1, -1)], dim=3)
                for tokens, padding_token in zip((k, v), padding_tokens, strict=True)
            )
        weights = (q * attention.scale @ k.mT + key_bias).softmax(dim=4)
        return (attention.attn_drop(weights) @ v).transpose(2, 3).reshape(x.shape)


def _compute_window_indices(block: SwinTransformerBlock, height: int, width: int) -> Tensor:
    """Return the token index, or `_PADDING_INDEX`, in each slot of `block`: (windows, slots)."""
    token_indices = torch.arange(height * width).view(height, width)
    shifted = token_indices.roll([-shift for shift in block.shift_size], (0, 1))
    pad_bottom, pad_right = (
        -size % window_size
        for size, window_size in zip((height, width), block.window_size, strict=True)
    )
    padded = pad(shifted, (0, pad_right, 0, pad_bottom), value=_PADDING_INDEX)
    return window_partition(padded[None, :, :, None], block.window_size).flatten(1)
