"""Layer rewrites that are faster on a CPU."""
