"""Parsing, merging and validating the configuration. Does not import torch."""
