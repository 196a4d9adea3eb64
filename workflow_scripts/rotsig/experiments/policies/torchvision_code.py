"""Generation of the torchvision code that applies a rotation policy in a user's own training."""

from rotsig.settings.policies import AugmentationConfig, RotationPolicy


def format_torchvision_code(
    policy: RotationPolicy, augment: AugmentationConfig, image_size: int
) -> str:
    """Return Python source that builds a `v2.Compose` applying `policy` and `augment`."""
    transforms = ["v2.Resize(size), v2.CenterCrop(size)"]
    if policy.orientation_count > 1:
        orientations = tuple(range(0, 360, policy.step_degrees))
        transforms += [f"v2.RandomChoice([v2.RandomRotation((a, a)) for a in {orientations}])"]
    if degrees := policy.max_degrees:
        transforms += [
            'v2.Pad(size // 4, padding_mode="reflect")',
            f"v2.RandomRotation({degrees:g}, v2.InterpolationMode.BILINEAR), v2.CenterCrop(size)",
        ]
    transforms += [f"v2.RandomResizedCrop(size, scale=({augment.crop:g}, 1), ratio=(1, 1))"]
    transforms += ["v2.RandomHorizontalFlip()"] * augment.flip
    transforms += [f"v2.ColorJitter(brightness={augment.jitter:g}, contrast={augment.jitter:g})"]
    header_lines = [
        "from torchvision.transforms import v2",
        f"size = {image_size}",
        "augment = v2.Compose([",
    ]
    return "\n".join([*header_lines, *(f"    {transform}," for transform in transforms), "])"])
