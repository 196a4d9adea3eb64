"""Benchmarks of rotsig against plain loops: unoptimized implementations with standard libraries."""
