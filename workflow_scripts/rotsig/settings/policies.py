"""Rotation policies, and the settings of the other augmentations applied with them."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator

from rotsig.settings.angles import ANGLE_DECIMALS
from rotsig.settings.fields import FrozenModel, Real, normalize_name

_QUARTER_TURNS_COLUMN = -90.0


class AugmentationConfig(FrozenModel):
    """The crop, color jitter and horizontal flip of each training view."""

    crop: Annotated[Real, Field(gt=0, le=1)]  # minimum fraction of the image area
    jitter: Annotated[Real, Field(ge=0, le=1)]  # maximum relative brightness and contrast change
    flip: bool


@dataclass(frozen=True)
class RotationPolicy:
    """The distribution of the angle by which a training view is rotated.

    The angle is uniform either within plus or minus `max_degrees`, or over `orientation_count`
    equally spaced orientations. The training and the torchvision code in the report both derive
    from these two fields. `str(policy)` is the policy's name in configs and tables.
    """

    max_degrees: float = 0.0
    orientation_count: int = 1

    def __post_init__(self) -> None:
        is_range = self.orientation_count == 1 and 0 <= self.max_degrees <= 180
        if not (is_range or (self.max_degrees, self.orientation_count) == (0, 4)):
            raise ValueError(
                f"{self!r} cannot be stored. Set either max_degrees from 0 to 180, or "
                "orientation_count=4."
            )

    @classmethod
    def from_name(cls, name: object) -> "RotationPolicy":
        """Parse "none", "quarter_turns" or a number of degrees; raise ValueError otherwise."""
        for policy, policy_name in _POLICY_NAMES.items():
            if normalize_name(str(name)) == normalize_name(policy_name):
                return policy
        try:
            if 0 <= (degrees := float(str(name))) <= ANY_ANGLE.max_degrees:
                return cls(round(degrees, ANGLE_DECIMALS) + 0.0)  # adding 0.0 normalizes -0.0
        except ValueError:
            pass
        raise ValueError(
            f"{name!r} is not a rotation policy. Use none, quarter_turns, or a maximum angle "
            "from 0 to 180 degrees (180 allows any angle)."
        )

    @classmethod
    def from_column(cls, column: float) -> "RotationPolicy":
        """Decode the `angle` under which curves and journals store a policy's points."""
        return QUARTER_TURNS if column == _QUARTER_TURNS_COLUMN else cls(float(column))

    def to_column(self) -> float:
        """Encode the policy as a stored `angle`: `max_degrees`, or -90 for quarter turns."""
        return _QUARTER_TURNS_COLUMN if self == QUARTER_TURNS else float(self.max_degrees)

    def __str__(self) -> str:
        return _POLICY_NAMES.get(self, f"{self.max_degrees:.10g}")

    @property
    def title(self) -> str:
        """The policy's description in the report."""
        return _POLICY_TITLES.get(self, f"up to {self.max_degrees:g}° either way")

    @property
    def step_degrees(self) -> int:
        """The angle between consecutive orientations."""
        return 360 // self.orientation_count

    @property
    def strength(self) -> tuple[float, float]:
        """A sort key, weakest first. Quarter turns rank just below a range of 90 degrees."""
        return self.max_degrees or self.step_degrees % 360, self.max_degrees


NO_ROTATION = RotationPolicy()
QUARTER_TURNS = RotationPolicy(orientation_count=4)
ANY_ANGLE = RotationPolicy(max_degrees=180.0)
_POLICY_NAMES = {NO_ROTATION: "none", QUARTER_TURNS: "quarter_turns"}
_POLICY_TITLES = {
    NO_ROTATION: "no rotation",
    QUARTER_TURNS: "quarter turns",
    ANY_ANGLE: "any angle",
}

# Validation removes duplicates, adds NO_ROTATION and sorts by stored column.
Policies = Annotated[
    tuple[
        Annotated[RotationPolicy, PlainValidator(RotationPolicy.from_name), PlainSerializer(str)],
        ...,
    ],
    Field(min_length=1, max_length=50),
    AfterValidator(
        lambda policies: tuple(sorted({NO_ROTATION, *policies}, key=RotationPolicy.to_column))
    ),
]
