"""The public and built-in datasets, and their downloads."""
