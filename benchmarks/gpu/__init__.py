"""`make test-gpu`: tests, agreement with a CPU, and timings of one GPU, in one report."""
