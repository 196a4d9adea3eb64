"""The pretext comparison of paper B (Wallace and Hariharan 2020).

A trunk (ResNet26 without a head) is trained on one pretext task, frozen, and evaluated with a
linear probe.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

from rotsig.data.preprocessed import PreprocessingConfig
from rotsig.experiments.experiment import (
    CommandLineSpec,
    DataSpec,
    ExecutionSpec,
    Experiment,
    LearningCheck,
    OutputSpec,
    PlanningSpec,
    ResultsSpec,
)
from rotsig.experiments.pretexts.settings import (
    FEATURE_WIDTHS,
    PRETEXT_SPECS,
    SPLITTER,
    TRAINING_VARIANTS,
    PretextSettings,
    PretextTrialConfig,
    TrunkTrainingConfig,
)
from rotsig.lazy import import_lazily
from rotsig.report.metrics import MetricSpec
from rotsig.settings.access import get_field
from rotsig.settings.shared import StudySettings
from rotsig.store.cells import MAIN_PART, Cell, Evaluator, MetricGroup

_LINEAR_PROBE_EVALUATOR = Evaluator(
    "linear",
    tuple(f"accuracy_{width}" for width in FEATURE_WIDTHS),
    lambda context, request, trunk: context.evaluate_linear_probe(trunk, request.seed),
    setting="evaluation",
    train=lambda context, request: context.train_trunk(request.seed),
)
_CHANCE_EVALUATOR: Evaluator = Evaluator(
    "chance",
    ("pretext_chance", "test_images"),
    lambda context, request: context.evaluate_chance(request.seed),
)


def build_cells(settings: StudySettings) -> Iterator[Cell]:
    """Yield a standard cell for each dataset and task, followed by its transfer and variant cells.

    A variant is skipped if the task is never trained or if it changes none of the task's settings.
    """
    pretext_settings = get_field(settings, "pretexts", PretextSettings)
    # Crops are taken from images that are 9/8 of the crop size: 64 px from 72 px.
    preprocessing = PreprocessingConfig(
        image_size=pretext_settings.image_size * 9 // 8, max_images=pretext_settings.max_images
    )
    parts = {MAIN_PART: MetricGroup((_LINEAR_PROBE_EVALUATOR, _CHANCE_EVALUATOR), per="seed")}
    create_cell = partial(Cell, preprocessing=preprocessing, seeds=settings.seeds, parts=parts)
    common_fields = {"image_size", "epochs", "batch_size", "learning_rate", "precision"}
    for dataset, task in product(pretext_settings.datasets, pretext_settings.tasks):
        spec = PRETEXT_SPECS[task]
        hyperparameters = pretext_settings.model_dump(include={*common_fields, *spec.option_names})
        standard_config = TrunkTrainingConfig(
            task=task, **hyperparameters, flips=True, weight_decay=0, stop_at=spec.stop_at
        )
        recipe = PretextTrialConfig(
            training=standard_config, evaluation=pretext_settings.evaluation
        )
        cell = create_cell(dataset=dataset, method=task, recipe=recipe)
        yield cell
        if dataset in pretext_settings.transfer:
            yield from (
                replace(cell, partner=name) for name in pretext_settings.datasets if name != dataset
            )
        for variant, variant_datasets in pretext_settings.variants.items():
            variant_config = standard_config.model_copy(update=TRAINING_VARIANTS[variant].overrides)
            if (
                dataset in variant_datasets
                and spec.score_type
                and variant_config != standard_config
            ):
                variant_recipe = recipe.model_copy(update={"training": variant_config})
                yield replace(cell, variant=variant, recipe=variant_recipe)


_MAIN_TABLE_TITLES = {
    "pretexts": "Each pretext trunk's accuracy",
    "pretexts_ranking": "The pretexts' ranking on each data set",
    "pretexts_correlations": "What correlates with a pretext's accuracy",
}
SUPPLEMENTARY_TABLE_TITLES = {
    **{f"pretexts_{name}": variant.title for name, variant in TRAINING_VARIANTS.items()},
    "pretexts_variance": "Variance explained by the features' first principal components",
    "pretexts_transfer": "Trunks read out on another data set",
}
FIGURE_TITLES = {
    "pretexts": "Class accuracy after each pretext",
    "pretexts_first_component": "Accuracy against how much the features vary along one direction",
    "pretexts_scores": "Accuracy against the pretext's own score",
}
# The cost of a training epoch relative to the supervised task's. Tasks not listed cost 1.
_RELATIVE_EPOCH_COSTS = {"rotation": 4, "autoencoder": 1.5, "random": 0}


def _estimate_work(cell: Cell, image_count: int) -> float:
    """Estimate a point's work, in forward passes of one preprocessed image through ResNet-18."""
    epochs = 0 if cell.partner else get_field(cell, "recipe", PretextTrialConfig).training.epochs
    epoch_cost = _RELATIVE_EPOCH_COSTS.get(cell.method, 1)
    # The trunk costs about 7 times as much as ResNet-18, and its crops are 8/9 of the image size.
    return 7 * (8 / 9) ** 2 * image_count * (1 + 2 * epochs * epoch_cost)


PRETEXTS = Experiment(
    name="pretexts",
    settings_type=PretextSettings,
    build_cells=build_cells,
    data=DataSpec(
        required_annotations="class labels",
        split=SPLITTER,
    ),
    planning=PlanningSpec(estimate_work=_estimate_work, one_point_per_shard=True),
    execution=ExecutionSpec(
        create_context=lambda cell, inputs: import_lazily(f"{__name__}.context:PretextContext")(
            cell.recipe, inputs
        ),
        learning_check=LearningCheck(
            {
                "tasks": ["supervised"],
                "image_size": 32,
                "max_images": 120,
                "epochs": 4,
                "batch_size": 12,
                "learning_rate": 0.01,
                "evaluation": {"epochs": 5},
            },
            "pretext_score",
            "pretext_chance",
        ),
    ),
    results=ResultsSpec(
        check_health=import_lazily(f"{__name__}.report_section:check_health"),
        metrics=tuple(
            MetricSpec(f"accuracy_{width}", f"Accuracy on {width:,} features")
            for width in FEATURE_WIDTHS
        ),
        outputs=(
            OutputSpec(
                "pretext_tables",
                import_lazily(f"{__name__}.tables:build_pretext_tables"),
                _MAIN_TABLE_TITLES | SUPPLEMENTARY_TABLE_TITLES,
            ),
            OutputSpec(
                "pretext_figures",
                import_lazily(f"{__name__}.figures:plot_pretext_figures"),
                figures=FIGURE_TITLES,
                input_tables=tuple(_MAIN_TABLE_TITLES),
            ),
        ),
        build_sections=import_lazily(f"{__name__}.report_section:build_sections"),
        has_points_table=False,
    ),
    cli=CommandLineSpec(
        runs_on_local_images="on request",
        local_image_overrides={
            "transfer": [],
            "variants": {variant: [] for variant in TRAINING_VARIANTS},
        },
        cell_usage="DATASET TASK",
    ),
)
