"""Cells and their stored results: points in journals, curves in HDF5 files. Imports no torch."""
