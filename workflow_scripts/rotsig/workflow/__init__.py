"""The Snakemake integration: the only code that imports Snakemake or its plugins."""
