"""An example experiment: the fraction of the canvas that a rotated image leaves uncovered."""

from rotsig.experiments.experiment import ExecutionSpec, Experiment, ResultsSpec, build_sweep_cell
from rotsig.settings.angles import Angles
from rotsig.settings.identity import TrialConfig
from rotsig.settings.shared import AngleSweepSettings
from rotsig.store.cells import MAIN_PART, Evaluator, MetricGroup
from rotsig.transforms.geometry import compute_rotation_taps


class FillSettings(AngleSweepSettings):
    angles: Angles = (0.0, 45.0)
    image_size: int = 32
    max_images: int = 640


def measure_uncovered_fraction(dataset, request):
    _, weights = compute_rotation_taps(dataset.images.shape[1], request.angle, "bilinear")
    return {"uncovered": 1 - weights.sum(axis=1).mean()}


def build_cells(settings):
    recipe = TrialConfig(experiment="fill")
    evaluator = Evaluator("uncovered", ("uncovered",), measure_uncovered_fraction)
    parts = {MAIN_PART: MetricGroup((evaluator,))}
    for dataset in settings.fill.datasets:
        yield build_sweep_cell(settings, settings.fill, dataset=dataset, recipe=recipe, parts=parts)


def build_sections(results):
    from rotsig.report.findings import Finding
    from rotsig.report.sections import ReportSection

    max_fraction = max(curve["uncovered"].max() for curve in results.curves("fill"))
    finding = Finding("How much is uncovered?", f"At most {max_fraction:.0%}.")
    return [ReportSection("Fill", "Corners.", [finding])]


FILL = Experiment(
    name="fill",
    settings_type=FillSettings,
    build_cells=build_cells,
    execution=ExecutionSpec(create_context=lambda cell, inputs: inputs.dataset, uses_gpu=False),
    results=ResultsSpec(build_sections=build_sections),
)
