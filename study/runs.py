"""The configs of the study's runs.

`python -m study.runs CORES` computes their missing points and builds their reports.
"""

import sys
from pathlib import Path
from typing import Any

import rotsig
from rotsig.config.loading import merge_configs
from rotsig.config.yaml_loader import read_config

_STUDY_DIRECTORY = Path(__file__).parent
MAIN_CONFIG = read_config(_STUDY_DIRECTORY.parent / "presets" / "study.yaml")
_ARM_OVERRIDES = read_config(_STUDY_DIRECTORY / "arms.yaml")
ARM_CONFIGS: dict[str, dict[str, Any]] = {
    arm: merge_configs(merge_configs(MAIN_CONFIG, _ARM_OVERRIDES["shared"]), overrides)
    | {"name": f"study-{arm}"}
    for arm, overrides in _ARM_OVERRIDES["arms"].items()
}
RUN_CONFIGS = ARM_CONFIGS | {"main": MAIN_CONFIG}
DATASET_TITLES = {
    "cifar10-sample": "CIFAR-10",
    "eurosat-sample": "EuroSAT",
    "fashion-sample": "Fashion-MNIST",
    "gtsrb-sample": "GTSRB",
    "kvasir-sample": "Kvasir-SEG",
    "lung-sample": "Lung X-rays",
    "mnist-sample": "MNIST",
    "tiny-imagenet-sample": "Tiny ImageNet",
}

if __name__ == "__main__":
    for config in RUN_CONFIGS.values():
        rotsig.run(config, None if sys.argv[1] == "all" else int(sys.argv[1]))
