"""The benchmark cases, grouped into suites."""

from collections.abc import Callable
from functools import partial
from itertools import product

from benchmarks import sweeps
from benchmarks.timing import CaseTiming
from rotsig.controls import CONTROLS

type BenchmarkCase = Callable[[], list[CaseTiming]]

# RegNetY is the only encoder whose timing does not need its pretrained weights.
ENCODERS = [
    "resnet18",
    "mobilenetv2_100",
    "efficientnet_b0",
    "regnety_004.random",
    "convnext_tiny",
    "wide_resnet50_2",
    "swin_tiny_patch4_window7_224",
    "vit_base_patch16_224",
]
UNET_ENCODERS = ["resnet18", "resnet50"]
METHODS = ["simclr", "moco_v2"]
PRETEXT_TASKS = ["supervised", "rotation", "jigsaw", "instance", "autoencoder"]
# Image size -> (image count, epochs, batch size). Each is the smallest workload at which training
# steps still take most of a point's time.
WORKLOADS = {32: (160, 3, 64), 48: (160, 3, 64), 64: (80, 2, 32), 80: (80, 1, 32), 224: (20, 1, 8)}
# Suites that run as `python -m benchmarks.<name>`, with their arguments under --quick.
# --quick skips a suite that has no arguments.
MODULE_SUITES = {"preparation": ["1000", "10000"], "outputs": [], "store": []}


def build_signature_case(
    encoder: str, method: str, image_size: int, dataset: str = "photos"
) -> BenchmarkCase:
    """Return a case that times a signature point on the workload for `image_size`."""
    image_count, epochs, batch_size = WORKLOADS[image_size]
    section = {
        "datasets": [dataset],
        "encoders": [encoder],
        "methods": [method],
        "angles": [20, 45],
        "image_size": image_size,
        "max_images": image_count,
        "pretrain": {"epochs": epochs, "batch_size": batch_size},
    }
    return partial(sweeps.time_signature, section)


def build_pretext_case(task: str, image_size: int) -> BenchmarkCase:
    """Return a case that times an epoch of the pretext `task`. `image_size` is 32 or 64."""
    batch_size = {32: 64, 64: 32}[image_size]
    section = {"tasks": [task], "image_size": image_size, "batch_size": batch_size}
    return partial(sweeps.time_pretext, section | {"max_images": 7 * batch_size})


def build_suites(quick: bool) -> dict[str, list[BenchmarkCase]]:
    """Return the cases of each suite by its name. `quick` selects fewer and smaller cases."""

    def limit_cases(cases: list[BenchmarkCase]) -> list[BenchmarkCase]:
        return cases[:1] if quick else cases

    default_section = {"angles": [20, 45] if quick else [20, 45, 70, 90]}
    controls_section = {"methods": ["simclr"], "angles": [20, 45], "controls": list(CONTROLS)}
    unet_section = {"max_images": 120, "pretrain": {"epochs": 1}, "finetune": {"epochs": 3}}
    # Encoders, image sizes and datasets for which rotsig was not optimized.
    held_out_cases = [
        ("resnet34.random", "moco_v2", 80, "textures"),
        ("densenet121.random", "simclr", 48, "digits"),
        ("resnet18", "simclr", 48, "tissue"),
        ("resnext50_32x4d.random", "simclr", 48, "photos"),
        ("vit_small_patch16_224.random", "moco_v2", 80, "photos"),
    ]
    return {
        "default": limit_cases(
            [
                partial(sweeps.time_signature, default_section | {"methods": [method]})
                for method in METHODS
            ]
        ),
        "policies": [partial(sweeps.time_policy, {"pretrain": {"epochs": 2 if quick else 10}})],
        "small": limit_cases(
            [build_signature_case(*case) for case in product(ENCODERS, METHODS, [32, 64])]
        ),
        "large": limit_cases(
            [build_signature_case(encoder, "simclr", 224) for encoder in ENCODERS]
        ),
        "untuned": limit_cases([build_signature_case(*case) for case in held_out_cases]),
        "readouts": [
            partial(sweeps.time_signature, controls_section | {"max_images": 80 if quick else 640}),
            *limit_cases(
                [
                    partial(sweeps.time_segmentation, unet_section | {"encoders": [encoder]})
                    for encoder in UNET_ENCODERS
                ]
            ),
            *limit_cases([partial(sweeps.time_hog, {"max_images": count}) for count in [100, 640]]),
        ],
        "pretexts": limit_cases(
            [build_pretext_case(task, size) for size, task in product([32, 64], PRETEXT_TASKS)]
        ),
        "start-up": [partial(sweeps.time_startup)],
    }
