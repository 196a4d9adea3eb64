"""Conversion of a dataset's images and masks to square 8-bit arrays."""
