"""The registry of experiments, in report order. To add one, write its package and list it here."""

from rotsig.experiments.hog import HOG
from rotsig.experiments.policies import POLICIES
from rotsig.experiments.pretexts import PRETEXTS
from rotsig.experiments.segmentation import SEGMENTATION
from rotsig.experiments.signatures import SIGNATURES

_REGISTERED_EXPERIMENTS = [SIGNATURES, POLICIES, SEGMENTATION, HOG, PRETEXTS]

EXPERIMENTS = {experiment.name: experiment for experiment in _REGISTERED_EXPERIMENTS}
