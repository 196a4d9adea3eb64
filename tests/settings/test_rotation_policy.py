"""A rotation policy's name in configs and tables, and its column in stored curves."""

import pytest

from rotsig.config.loading import load_settings
from rotsig.settings.policies import RotationPolicy


@pytest.mark.parametrize(
    ("name", "column"),
    [("none", 0), ("quarter_turns", -90), ("7.5", 7.5), ("90", 90), ("180", 180)],
)
def test_names_and_stored_columns_match_the_manual(name, column):
    assert RotationPolicy.from_name(name).to_column() == column
    assert str(RotationPolicy.from_column(column)) == name


@pytest.mark.parametrize("name", [-90, -1e-9, 180.5, "nan", True, "half_turns"])
def test_an_invalid_name_is_rejected(name):
    with pytest.raises(ValueError, match="is not a rotation policy"):
        RotationPolicy.from_name(name)


@pytest.mark.parametrize(("max_degrees", "orientation_count"), [(-45, 1), (15, 4), (0, 2)])
def test_a_policy_without_a_stored_column_is_rejected(max_degrees, orientation_count):
    with pytest.raises(ValueError, match="cannot be stored"):
        RotationPolicy(max_degrees, orientation_count)


def test_strength_ranks_quarter_turns_below_a_range_of_90_degrees():
    policies = map(RotationPolicy.from_name, [180, 90, "quarter_turns", 89, "none"])
    ranked = sorted(policies, key=lambda policy: policy.strength)
    assert list(map(str, ranked)) == ["none", "89", "quarter_turns", "90", "180"]


def test_configured_policies_include_none_and_round_trip_through_json():
    settings = load_settings({"policies": {"rotations": [45, "Quarter-Turns", "45.0"]}}).policies
    assert settings.model_dump(mode="json")["rotations"] == ["quarter_turns", "none", "45"]
    assert type(settings).model_validate_json(settings.model_dump_json()) == settings
