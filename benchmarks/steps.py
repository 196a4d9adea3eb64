"""Where the time of one warm training step goes, by kind of operation.

python -m benchmarks.steps [--size PX] [--batch-size N] [--method M] [--unet] ENCODER ...
"""

import argparse
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import cast

import torch

from rotsig.acceleration import initialize_device
from rotsig.commands.profile_cell import create_context_on_random_data
from rotsig.config.loading import load_settings
from rotsig.evaluation.context import EvaluationContext
from rotsig.evaluation.unet import get_unet_trainer
from rotsig.experiments.segmentation import SEGMENTATION
from rotsig.experiments.signatures import SIGNATURES

# An operator belongs to the first category whose pattern matches its name.
OPERATOR_PATTERNS = {
    "Matrix products": r"::(b|add|baddb)?mm|attention",
    "Library convolutions": "conv",
    "Norms": "_norm",
    "Activations": "elu|silu|hardtanh|clamp|threshold|sigmoid|softmax",
    "Updates": "_fused|lerp|Optimizer",
    "Other": "",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoders", nargs="+")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--method", default="simclr")
    parser.add_argument("--unet", action="store_true", help="a step of fine-tuning")
    options = parser.parse_args()
    device, indices = initialize_device("cpu"), torch.arange(options.batch_size)
    categories = list(OPERATOR_PATTERNS)
    print(f"| Step | ms | {' | '.join(categories)} |\n{'|---' * (2 + len(categories))}|")
    for encoder in options.encoders:
        section = {"encoders": [f"{encoder}.random"], "pretrain": {"batch_size": len(indices)}}
        section["image_size"] = options.size
        signatures_section = section | {"methods": [options.method]}
        settings = load_settings({"signatures": signatures_section, "segmentation": section})
        cell = next(iter((SEGMENTATION if options.unet else SIGNATURES).build_cells(settings)))
        context = cast(EvaluationContext, create_context_on_random_data(cell, device, len(indices)))
        if options.unet:
            step = partial(get_unet_trainer(context).step, indices)
        else:
            step = partial(context.pretrainer.step, indices, torch.tensor(1e-3))
        # Take the fastest of several steps, because a step that grows the heap is not warm.
        milliseconds = min((_profile_step(step) for _ in range(5)), key=Counter.total)
        percentages = " | ".join(
            f"{milliseconds[category] / milliseconds.total():.0%}" for category in categories
        )
        print(f"| {encoder} | {milliseconds.total():.0f} | {percentages} |", flush=True)


def _profile_step(step: Callable[[], object]) -> Counter[str]:
    """Call `step`, and return its CPU milliseconds per category of `OPERATOR_PATTERNS`."""
    with torch.profiler.profile() as profile:
        step()
    milliseconds: Counter[str] = Counter()
    for event in profile.key_averages():
        category = next(
            name for name, pattern in OPERATOR_PATTERNS.items() if re.search(pattern, event.key)
        )
        milliseconds[category] += event.self_cpu_time_total / 1000
    return milliseconds


if __name__ == "__main__":
    main()
