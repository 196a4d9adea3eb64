"""The comparison of a device's values with the stored CPU values in `make test-gpu`."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.gpu.agreement import CPU_VALUES_PATH, compare_values, read_curve_values
from rotsig.experiments import EXPERIMENTS


@pytest.fixture
def cpu_values():
    return pd.read_csv(CPU_VALUES_PATH)


def test_stored_cpu_values_cover_every_experiment(cpu_values):
    assert {cell.partition("/")[0] for cell in cpu_values.cell} == EXPERIMENTS.keys()


def test_comparison_is_empty_without_curves(cpu_values, tmp_path):
    assert compare_values(read_curve_values(tmp_path), cpu_values).empty


def test_values_from_different_seeds_are_within_tolerance(cpu_values):
    assert compare_values(
        cpu_values.assign(seed=(cpu_values.seed + 1) % 5), cpu_values
    ).agrees.all()


@pytest.mark.parametrize("fault", ["stale angle", "missing value", "unknown angle"])
def test_faulty_values_fail_the_comparison(cpu_values, fault):
    values = cpu_values.query("cell == 'signatures/photos/resnet18-simclr' and seed < 3").copy()
    if fault == "stale angle":
        values["value"] = values.groupby(["metric", "seed"]).value.transform("first")
    elif fault == "missing value":
        values.loc[values.index[0], "value"] = np.nan
    else:
        values["angle"] += 1
    assert not compare_values(values, cpu_values).agrees.all()
