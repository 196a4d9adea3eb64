"""Batched image transforms: rotation, cropping and augmentation."""
