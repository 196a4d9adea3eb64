"""Shard execution: preparing inputs, selecting a device and computing points."""
