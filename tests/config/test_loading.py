"""Validating configs, and resolving their angles, encoders and defaults."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rotsig.config.loading import WORKFLOW_DIR, load_settings
from rotsig.config.schema import build_study_cells
from rotsig.config.yaml_loader import read_config
from rotsig.errors import RotsigError
from rotsig.experiments.signatures import SIGNATURES
from rotsig.methods import METHODS
from rotsig.planning.study import Study
from rotsig.settings.angles import order_coarse_to_fine
from rotsig.settings.encoders import resolve_weights_name


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"seed": [1]}, "seed: unknown key. Did you mean 'seeds'?"),
        ({"seeds": 3}, "seeds: expected a list"),
        ({"seeds": []}, "seeds: the list is empty"),
        ({"name": "../up"}, "name: '../up' is not a valid directory name"),
        (
            {"datasets": {"x": {"image": "a"}}},
            "datasets.x.image: unknown key. Did you mean 'images'",
        ),
        ({"signatures": {"methods": ["moco"]}}, "signatures.methods: .* Did you mean 'moco_v2'"),
        ({"signatures": {"encoders": ["resnet81"]}}, "signatures.encoders: .* mean 'resnet18'"),
        ({"signatures": {"encoders": ["resnet18.a1_ink"]}}, "Did you mean 'a1_in1k'"),
        ({"signatures": {"datasets": ["digit"]}}, "signatures.datasets: .* mean 'digits'"),
        ({"signatures": {"angles": {"step": 0}}}, "signatures.angles.step: must be greater than 0"),
        ({"signatures": {"angles": {"step": 1e-9}}}, "signatures.angles: .* larger step"),
        ({"signatures": {"angles": {"stpe": 1}}}, "signatures.angles.stpe: .* mean 'step'"),
        ({"signatures": {"angles": [-45]}}, "Write -45 as 315"),
        ({"signatures": {"pretrain": {"epochs": True}}}, "pretrain.epochs: expected a number"),
        ({"signatures": {"more_controls": {"resnet81": ["disc"]}}}, "more_controls: .* 'resnet18'"),
        ({"simclr": {"temperature": "nan"}}, "simclr.temperature: must be a finite number"),
    ],
)
def test_invalid_setting_raises_a_one_line_error_with_key_and_fix(overrides, message):
    with pytest.raises(RotsigError, match=message) as raised:
        Study(load_settings(overrides))
    assert "\n" not in str(raised.value)


def test_settings_round_trip_through_json():
    settings = load_settings({"policies": {"rotations": ["Quarter turns", 22.123456]}})
    assert type(settings).model_validate_json(settings.model_dump_json()) == settings


def test_angles_may_mix_ranges_and_single_values():
    angles = [{"step": 120}, {"start": 40, "stop": 43, "step": 1}, 95, 120]
    expanded = load_settings({"signatures": {"angles": angles}}).signatures.angles
    assert expanded == (0, 40, 41, 42, 95, 120, 240)


def test_string_values_produce_the_same_cells_as_typed_values():
    string_config = {"simclr": {"learning_rate": "1e-3"}, "signatures": {"max_images": "null"}}
    typed_config = {"simclr": {"learning_rate": 0.001}, "signatures": {"max_images": None}}
    assert build_study_cells(load_settings(string_config)) == build_study_cells(
        load_settings(typed_config)
    )


def test_more_controls_apply_to_one_encoder_and_preserve_digests():
    section = {"encoders": ["resnet18", "resnet50"], "datasets": ["digits"], "methods": ["simclr"]}
    section["controls"] = ["frozen"]
    extended_section = section | {"more_controls": {"ResNet-50": ["disc", "frozen"]}}
    base_cells, extended_cells = (
        list(SIGNATURES.build_cells(load_settings({"signatures": config})))
        for config in (section, extended_section)
    )
    assert [list(cell.parts)[2:] for cell in extended_cells] == [["frozen"], ["frozen", "disc"]]
    assert [cell.settings_digest for cell in extended_cells] == [
        cell.settings_digest for cell in base_cells
    ]


def test_fine_grid_contains_the_angles_of_a_coarse_grid():
    fine, coarse = (
        load_settings({"signatures": {"angles": {"step": step}}}) for step in (0.1, 0.3)
    )
    assert len(fine.signatures.angles) == 3600
    assert set(coarse.signatures.angles) < set(fine.signatures.angles)


@given(st.integers(1, 500))
def test_coarse_to_fine_prefix_covers_the_range_evenly(angle_count):
    order = order_coarse_to_fine(range(angle_count))
    assert sorted(order) == list(range(angle_count))
    prefix = [*sorted(order[:16]), angle_count]
    assert max(upper - lower for lower, upper in pairwise(prefix)) <= max(1, angle_count / 4)


def test_encoders_resolve_to_tagged_weights():
    assert resolve_weights_name("ViT-B/16", "k") == "vit_base_patch16_224.augreg2_in21k_ft_in1k"
    assert resolve_weights_name("resnet34", "k") == "resnet34.a1_in1k"


@pytest.mark.parametrize(
    "preset", sorted((WORKFLOW_DIR / "presets").glob("*.yaml")), ids=lambda path: path.stem
)
def test_each_preset_is_valid(preset):
    assert build_study_cells(load_settings(read_config(preset)))


@pytest.mark.parametrize(
    ("encoder", "optimizer", "batch_norm", "expected"),
    [
        ("resnet18", "adamw", "auto", (None, "frozen")),
        ("resnet18", "adamw", "batch", (None, "batch")),
        ("resnet18", "sgd", "auto", (0.03, "batch")),
        ("resnet18", "lars", "frozen", (0.3, "frozen")),
        ("resnet18.random", "adamw", "auto", (None, "frozen")),
    ],
)
def test_auto_learning_rate_and_batch_norm_depend_on_the_optimizer(
    encoder, optimizer, batch_norm, expected
):
    signatures = {"encoders": [encoder], "pretrain": {"batch_norm": batch_norm}}
    settings = load_settings({"signatures": signatures, "simclr": {"optimizer": optimizer}})
    pretraining = build_study_cells(settings)[0].recipe.pretraining
    assert (pretraining.contrastive.learning_rate, pretraining.schedule.batch_norm) == expected


@pytest.mark.parametrize("name", METHODS)
def test_config_yaml_matches_the_method_defaults(name):
    assert getattr(load_settings({}), name) == METHODS[name].settings_type()
