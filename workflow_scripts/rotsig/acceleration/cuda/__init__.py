"""CUDA graphs and GPU memory management."""
