import time

import pytest
import torch

from rotsig.commands.profile_cell import profile_cell
from rotsig.experiments import EXPERIMENTS
from rotsig.profiling import UNLIMITED, ProfilingRun, StepBudget
from study_harness import get_first_cell


@pytest.fixture
def clock(monkeypatch):
    """A one-element list that holds the value of a mocked `time.perf_counter`."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    return now


def test_nested_loops_are_extrapolated_from_a_few_warm_iterations(clock):
    profiling_run = ProfilingRun(tuple, warmup_iterations=2, max_batch_size=None)
    for epoch in profiling_run.iterate(range(100)):
        for step in profiling_run.iterate(range(50)):
            clock[0] += 0.2 + (epoch == step == 0)
        clock[0] += 0.5
    assert profiling_run.get_extrapolated_time() == pytest.approx(100 * (50 * 0.2 + 0.5))
    assert clock[0] < 3
    assert len(list(UNLIMITED.iterate(range(100)))) == 100


def test_skipped_batches_still_give_one_row_per_index(clock):
    def compute_batch(indices):
        clock[0] += 0.2
        return indices[:, None].float()

    profiling_run = ProfilingRun(tuple, warmup_iterations=2, max_batch_size=4)
    assert torch.cat(profiling_run.map_batches(compute_batch, torch.arange(30), 16)).shape == (
        30,
        1,
    )
    assert clock[0] == pytest.approx(0.4)


@pytest.mark.usefixtures("clock")
def test_only_the_unlimited_budget_stops_early():
    profiling_run = ProfilingRun(tuple, warmup_iterations=2, max_batch_size=None)
    assert list(UNLIMITED.iterate(range(3), until=lambda: True)) == []
    assert list(profiling_run.iterate(range(3), until=lambda: True)) == [0, 1, 2]


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_loop_of_a_profiling_run_receives_its_budget(name, monkeypatch):
    """A call that omitted `budget` would run in full, and make `rotsig estimate` slow."""
    monkeypatch.setattr(StepBudget, "iterate", lambda *_, **__: pytest.fail("budget is UNLIMITED"))
    monkeypatch.setattr(
        "rotsig.profiling._COLD_LOOP_LIMIT_SECONDS", 0
    )  # one iteration of each loop
    monkeypatch.setattr("rotsig.commands.profile_cell._REPEAT_THRESHOLD_SECONDS", 0)  # one angle
    experiment_settings = EXPERIMENTS[name].execution.learning_check.overrides | {
        "datasets": ["generated-blobs"]
    }
    cell = get_first_cell(name, {name: experiment_settings})
    cost = profile_cell(cell, dict.fromkeys(cell.parts), 20, torch.device("cpu"))
    assert cost.seconds_per_image.keys() == cell.parts.keys()
