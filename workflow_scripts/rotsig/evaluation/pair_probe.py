"""Paper A's pair probe, which classifies whether the second image is a rotation of the first."""

from rotsig.controls.base import get_pair_transform
from rotsig.evaluation.context import DataSplit, EvaluationContext, PairFeatures
from rotsig.lazy import torch
from rotsig.settings.access import get_field
from rotsig.settings.shared import SGDConfig
from rotsig.store.cells import EvaluationRequest, Evaluator, Measurements
from rotsig.transforms.pairs import PairTransform

TEST_NEGATIVES_PER_IMAGE = 16


def evaluate_pair_probe(
    features: PairFeatures,
    split: DataSplit,
    context: EvaluationContext,
    transform: PairTransform | None,
) -> Measurements:
    """Train the pair probe on `split.train`, and return its test and training accuracies.

    Both are balanced accuracies. `context` supplies the probe's settings and network. `transform`
    is a control's modification of the pairs.
    """
    from rotsig.training.pair_probe import PairProbe, sample_pairs

    table = features.standardize(split.train)
    rng, image_count = torch.Generator().manual_seed(split.seed), len(table) // 2
    train_pairs = sample_pairs(split.train, 1, image_count, rng)
    test_pairs = sample_pairs(split.test, TEST_NEGATIVES_PER_IMAGE, image_count, rng)
    if transform:
        train_pairs = transform(train_pairs, image_count)
        test_pairs = transform(test_pairs, image_count)
    input_dim = train_pairs.feature_indices.shape[1] * table.shape[1]
    probe = context.get_or_create(
        PairProbe, get_field(context.recipe, "probe", SGDConfig), input_dim, table.device
    )
    probe.fit(table, train_pairs, split.seed, context.budget)
    return {
        "accuracy": probe.compute_balanced_accuracy(table, test_pairs),
        "probe_train_accuracy": probe.compute_balanced_accuracy(table, train_pairs),
    }


def _evaluate_request(
    context: EvaluationContext, request: EvaluationRequest, features: PairFeatures
) -> Measurements:
    """Run `evaluate_pair_probe` with the seed and the control of `request`."""
    split, transform = context.get_split(request.seed), get_pair_transform(request.part.control)
    # Cached, because the control 'frozen' repeats the evaluation of the starting encoder.
    return context.evaluate_cached(evaluate_pair_probe, features, split, context, transform)


PAIR_PROBE_EVALUATOR = Evaluator(
    "probe",
    ("accuracy", "probe_train_accuracy"),
    _evaluate_request,
    setting="probe",
    train=EvaluationContext.train_and_extract_features,
)
