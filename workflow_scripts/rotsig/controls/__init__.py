"""The controls of the pair probe. To add one, define a Control and list it here."""

from rotsig.controls.standard import (
    DISC_CONTROL,
    FROZEN_CONTROL,
    ROTATED_NEGATIVES_CONTROL,
    SECOND_ONLY_CONTROL,
)

_REGISTERED_CONTROLS = [
    FROZEN_CONTROL,
    ROTATED_NEGATIVES_CONTROL,
    SECOND_ONLY_CONTROL,
    DISC_CONTROL,
]

CONTROLS = {control.name: control for control in _REGISTERED_CONTROLS}
