"""Reading a batch from an array that is either on the compute device or in host memory."""

from torch import Tensor


def select_rows(array: Tensor, indices: Tensor) -> Tensor:
    """Return `array[indices]` on the device of `indices`.

    If the two devices differ, this copies through the host, which a CUDA graph cannot capture.
    """
    return array.index_select(0, indices.to(array.device)).to(indices.device)
