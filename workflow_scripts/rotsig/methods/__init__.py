"""The registry of pretraining methods. To add one, write its module and list its class here."""

from rotsig.methods.base import PretrainingMethod
from rotsig.methods.byol import BYOL
from rotsig.methods.moco_v2 import MoCo
from rotsig.methods.simclr import SimCLR
from rotsig.methods.vicreg import VICReg

_METHOD_CLASSES: list[type[PretrainingMethod]] = [SimCLR, MoCo, BYOL, VICReg]

METHODS = {method.name: method for method in _METHOD_CLASSES}
