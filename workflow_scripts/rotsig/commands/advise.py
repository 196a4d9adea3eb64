"""`rotsig advise`: a run of the one experiment that recommends a pretraining policy."""

from rotsig.config.schema import Settings
from rotsig.errors import RotsigError
from rotsig.experiments import EXPERIMENTS

# The unpacking fails unless exactly one experiment can select a policy to export.
(ADVICE_EXPERIMENT,) = (
    name for name, experiment in EXPERIMENTS.items() if experiment.export.select_final_column
)


def validate_advice_settings(settings: Settings) -> None:
    """Raise RotsigError if `ADVICE_EXPERIMENT` has no dataset to run on."""
    if not getattr(settings, ADVICE_EXPERIMENT).datasets:
        raise RotsigError(f"Give --images, or name a data set in {ADVICE_EXPERIMENT}.datasets.")
