"""How self-supervised pretraining responds to the rotation angle."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rotsig.api import load, load_images, run
    from rotsig.errors import RotsigError
    from rotsig.statistics.fingerprint import identify
    from rotsig.statistics.responses import responses
    from rotsig.store.curves import read_curve

__all__ = ["RotsigError", "identify", "load", "load_images", "read_curve", "responses", "run"]

# The public API is imported on first access, so that a job imports only the libraries it needs.
_MODULE_BY_ATTRIBUTE = {
    "RotsigError": "rotsig.errors",
    **dict.fromkeys(["load", "load_images", "run"], "rotsig.api"),
    "identify": "rotsig.statistics.fingerprint",
    "read_curve": "rotsig.store.curves",
    "responses": "rotsig.statistics.responses",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_ATTRIBUTE:
        raise AttributeError(f"module 'rotsig' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_ATTRIBUTE[name]), name)
