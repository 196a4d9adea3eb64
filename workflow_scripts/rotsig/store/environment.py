"""The device, precision and package versions with which a result was computed."""

import platform
from importlib.metadata import version

from rotsig.store.journals import Environment

_PACKAGES = ("rotsig", "torch", "timm", "numpy", "pillow", "scikit-image", "scikit-learn")


def describe_environment(device_name: str, precision: str) -> Environment:
    """Return the device, the precision (unless empty), and the Python and package versions."""
    versions = {package: version(package) for package in _PACKAGES}
    device_settings = {"device": device_name} | ({"precision": precision} if precision else {})
    return {**device_settings, "python": platform.python_version(), **versions}
