"""Statistics of curves: noise, periods and fingerprints, computed from NumPy arrays."""
