"""Digests, and the base class of the recipes that identify stored points."""

import hashlib
import json
from typing import ClassVar

from pydantic_core import to_jsonable_python

from rotsig.settings.fields import FrozenModel


def compute_digest(*values: object) -> str:
    """Return 16 hexadecimal digits of the SHA-256 of `values`, serialized as sorted JSON."""
    text = json.dumps(values, sort_keys=True, default=to_jsonable_python)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class TrialConfig(FrozenModel):
    """A recipe: everything that determines a point's value, except its data, seed and angle.

    Increment `protocol` in a subclass whenever a code change alters what it measures.
    """

    # The names of the dataset's hashes on which the results depend.
    data_hash_fields: ClassVar[tuple[str, ...]] = ("digest",)
    # Whether it follows a public dataset's official split. Every recipe follows a user's own.
    uses_public_split: ClassVar[bool] = False
    experiment: str
    protocol: int = 1

    def get_untrained_identity(self) -> object:
        """Return the settings that determine the untrained model's results.

        Recipes with equal identities may reuse each other's untrained results; None disables this.
        """
        return None
