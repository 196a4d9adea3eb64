"""Dataset discovery, decoding, preprocessing and splitting. This package does not import torch."""
