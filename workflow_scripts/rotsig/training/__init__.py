"""Training loops for pretraining, probes and U-Nets, and their optimizers."""
