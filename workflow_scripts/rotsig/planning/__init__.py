"""A study's cells, shards, stale files and progress. This package does not import torch."""
