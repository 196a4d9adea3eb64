"""Time signature points beside the plain loop, and by stage. Weights and images are random.

The cases of a group warm up concurrently. Then each is timed while the others wait.
"""

import math
import multiprocessing
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from itertools import batched, product
from statistics import geometric_mean
from threading import Barrier
from typing import NamedTuple, cast
from unittest import mock

import pandas as pd
import torch

from benchmarks import plain_signature, timing
from benchmarks.gpu.options import count_cores, create_parser, format_table
from benchmarks.suites import ENCODERS, METHODS
from rotsig.acceleration import initialize_device, release_memory
from rotsig.commands.profile_cell import create_context_on_random_data
from rotsig.config.loading import WORKFLOW_DIR, load_settings
from rotsig.config.yaml_loader import read_config
from rotsig.evaluation.context import EvaluationContext
from rotsig.execution.shards import evaluate_part, train_and_evaluate
from rotsig.experiments.signatures import SIGNATURES
from rotsig.settings.encoders import get_random_weights_name
from rotsig.store.cells import MAIN_PART, EvaluationRequest

_OVERNIGHT_SECTION = read_config(WORKFLOW_DIR / "presets/overnight.yaml")["signatures"]


class TimingSuite(NamedTuple):
    """A case for each combination of `encoders` and `methods`.

    Attributes:
        overrides: Overrides of the `signatures` config section.
        bytes_per_case: The GPU memory that a case needs while its group warms up.
    """

    overrides: dict
    encoders: list[str]
    methods: list[str]
    bytes_per_case: float = 10e9


SUITES = {
    "32px": TimingSuite({}, ENCODERS, ["simclr"]),
    "224px": TimingSuite({"image_size": 224, "max_images": 320}, ENCODERS, ["simclr"], 20e9),
    "overnight": TimingSuite(_OVERNIGHT_SECTION, ENCODERS, METHODS),
    "quick": TimingSuite({"max_images": 40, "probe": {"epochs": 2}}, ["test_resnet"], METHODS),
}


class PointTimer:
    """A timer of one cell's points, both as a rotsig job and as the plain loop computes them."""

    def __init__(self, section: dict, device: torch.device) -> None:
        self.device = device
        self.cell = next(iter(SIGNATURES.build_cells(load_settings({"signatures": section}))))
        self.context = cast(EvaluationContext, create_context_on_random_data(self.cell, device))
        self.dataset = self.context.data

    def measure_seconds(self, function: Callable[[], object]) -> float:
        """Return the elapsed seconds of `function()`, including the GPU work that it enqueues."""
        self._synchronize_device()
        return timing.measure_seconds(lambda: (function(), self._synchronize_device()))

    def time_points(self, angles: list[float]) -> float:
        """Return the elapsed seconds per point. An angle that was used before may be cached."""
        keys, parts = self.cell.get_record_keys((0, angle) for angle in angles), self.cell.parts
        seconds = self.measure_seconds(
            lambda: [evaluate_part(self.context, key, parts[key[2]]) for key in keys]
        )
        return seconds / len(angles)

    def time_stages(self) -> dict[str, float]:
        """Return the seconds of each stage of one point."""
        context, angle = self.context, 45.0
        requests = {
            name: EvaluationRequest(0, angle, part) for name, part in self.cell.parts.items()
        }
        seconds = {
            "pretraining": self.measure_seconds(lambda: context.train_encoder(requests[MAIN_PART]))
        }
        for request in requests.values():
            stages = {"features": partial(context.train_and_extract_features, request)}
            for evaluator in request.part.evaluators:
                stages[evaluator.name] = partial(train_and_evaluate, evaluator, context, request)
            for name, stage in stages.items():
                name = name if name in {"features", "probe", "classes"} else "other"
                seconds[name] = seconds.get(name, 0) + self.measure_seconds(stage)
        return seconds

    def time_plain_point(self, warm_up: bool = False) -> tuple[float, float]:
        """Return the plain loop's seconds for one point, and for its pretraining alone."""
        train_indices, test_indices = SIGNATURES.data.split(self.dataset, 0)
        recipe, pretraining_seconds = self.cell.recipe, []
        pretrain_encoder = plain_signature.pretrain_encoder
        if warm_up:  # Use fewer images, but the same batch shapes.
            train_indices = train_indices[: 128 + len(train_indices) % 128]
        images, labels = self.dataset.images, self.dataset.labels
        label_splits = [labels[train_indices], labels[test_indices]]
        arguments = recipe, images[train_indices], images[test_indices], label_splits, 0, 45

        def time_pretraining(*arguments: object) -> None:
            pretraining_seconds.append(self.measure_seconds(lambda: pretrain_encoder(*arguments)))

        # The plain loop runs with PyTorch's defaults.
        with (
            torch.backends.cudnn.flags(enabled=True),
            mock.patch.object(plain_signature, "pretrain_encoder", time_pretraining),
        ):
            seconds = self.measure_seconds(
                lambda: plain_signature.compute_signature_point(*arguments, device=self.device)
            )
        return seconds, pretraining_seconds[0]

    def _synchronize_device(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()


def time_case(
    section: dict, device_type: str, barrier: Barrier, lock: AbstractContextManager
) -> dict[str, float]:
    """Time the cell that `section` defines, and return its table row, with times in seconds.

    The cases of a group wait at `barrier` after warming up, and hold `lock` while they are timed.
    """
    try:
        timer = PointTimer(section, initialize_device(device_type))
        timer.time_plain_point(warm_up=True)
        release_memory()
        timer.time_points([10.0])
    finally:
        barrier.wait()
    with lock:
        try:
            stage_seconds = timer.time_stages()
            seconds = timer.time_points([20.0, 70.0, 90.0])
            gigabytes = torch.cuda.memory_reserved() / 1e9
            del timer.context
            release_memory()
            plain_seconds, plain_pretraining_seconds = timer.time_plain_point()
        finally:
            del timer
            release_memory()
    return {
        "plain": plain_seconds,
        "rotsig": seconds,
        "ratio": plain_seconds / seconds,
        "GB": gigabytes,
        **stage_seconds,
        "plain pretraining": plain_pretraining_seconds,
    }


def count_concurrent_cases(suite: TimingSuite, device: torch.device) -> int:
    """Return how many cases of `suite` the cores and the GPU memory can warm up at once."""
    if device.type != "cuda":
        return 1
    memory_bytes = torch.cuda.get_device_properties(device).total_memory
    return max(1, min(8, count_cores() // 2, int(memory_bytes / suite.bytes_per_case)))


def time_suite(suite: TimingSuite, device: torch.device, deadline: float) -> bool:
    """Print the suite's table, and return whether no case failed.

    After the first group, cases that might end past `deadline` (as of `time.time`) are skipped.
    """
    spawn_context = multiprocessing.get_context("spawn")
    group_size = count_concurrent_cases(suite, device)
    rows, skipped_count, group_seconds, passed = [], 0, 0.0, True
    with spawn_context.Manager() as manager, ProcessPoolExecutor(group_size, spawn_context) as pool:
        for cases in batched(product(suite.encoders, suite.methods), group_size):
            if group_seconds and time.time() + 1.5 * group_seconds > deadline:
                skipped_count += len(cases)
                continue
            start_time, futures = time.time(), {}
            group_arguments = device.type, manager.Barrier(len(cases)), manager.Lock()
            for encoder, method in cases:
                section = suite.overrides | {"datasets": ["photos"], "controls": []}
                section |= {"encoders": [get_random_weights_name(encoder)], "methods": [method]}
                case = f"{encoder.removesuffix('.random')} {method}"
                futures[case] = pool.submit(time_case, section, *group_arguments)
            for case, future in futures.items():
                try:
                    rows.append({"case": case, **future.result()})
                    # The report includes stderr if this stage is killed.
                    print(rows[-1], file=sys.stderr)
                except Exception as error:
                    traceback.print_exc()
                    print(f"{case} failed: {error!r:.300}\n")
                    passed = False
            group_seconds = time.time() - start_time
    if rows:
        table = pd.DataFrame(rows)
        print(
            f"{format_table(table.round(3))}\n\n"
            f"Geometric mean of the ratios: {geometric_mean(table.ratio):.1f}. "
            f"Mean seconds per point: {table.rotsig.mean():.3f}."
        )
    if skipped_count:
        print(f"\n{skipped_count} cases were skipped. Raise --time-limit to time them.")
    return passed


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--deadline", type=float, default=math.inf, help="Unix time")
    options = parser.parse_args()
    sys.exit(
        not time_suite(SUITES[options.suite], initialize_device(options.device), options.deadline)
    )


if __name__ == "__main__":
    main()
