"""The evaluation loop of every experiment: computing a shard's points that are not yet stored."""

import logging
import time
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from rotsig.data.preprocessed import DatasetHashes
from rotsig.errors import DivergenceError, require_trained
from rotsig.settings.identity import compute_digest
from rotsig.store.cell_store import CellStore, find_missing_keys
from rotsig.store.cells import (
    EvaluationRequest,
    Evaluator,
    Measurements,
    MetricGroup,
    Point,
    RecordKey,
)
from rotsig.store.journals import Environment, ResultRecord, ResultRecords, pack_series

log = logging.getLogger(__name__)

TrainedModels = dict[Callable[..., object], object]  # the result of each `Evaluator.train`


def run_shard(
    cell_store: CellStore,
    dataset_hashes: DatasetHashes,
    points: Sequence[Point],
    context_factory: Callable[[], tuple[object, Environment]],
    load_shared_records: Callable[[], ResultRecords] = dict,
    blocking: bool = True,
) -> None:
    """Compute the missing records of `points`, and append each to the shard's journal.

    Args:
        context_factory: Loads the data and the model. Called only if a record is missing.
        load_shared_records: Returns other cells' records that are also valid for this cell. Those
            from the same environment are copied instead of computed.
        blocking: Whether to wait for the journal's lock if another job holds it.
    """
    cell = cell_store.cell
    journals = cell_store.open_journals(dataset_hashes)
    with journals.open_writer(compute_digest(points), blocking) as append:
        stored_records = cell_store.load_records(dataset_hashes)
        if not (missing_keys := find_missing_keys(cell, points, stored_records)):
            return
        context, environment = context_factory()
        shared_records = {
            key: record
            for key, record in load_shared_records().items()
            if record.environment == environment
        }
        unshared_keys = set(find_missing_keys(cell, points, shared_records))
        for key in missing_keys:
            if key in unshared_keys:
                record = evaluate_part(context, key, cell.parts[key[2]], stored_records.get(key))
            else:
                record = shared_records[key]._replace(seconds=0)
            append(cell_store.externalize_examples({key: record._replace(environment=environment)}))
            scalars = {
                name: value for name, value in record.metrics.items() if isinstance(value, float)
            }
            log.info("seed %d, angle %g, %s: %s", *key, record.gap or scalars)


def evaluate_part(
    context: object, key: RecordKey, part: MetricGroup, stored_record: ResultRecord | None = None
) -> ResultRecord:
    """Run each evaluator of `part` whose metrics are missing from `stored_record`.

    Returns a record of the new metrics only. If an evaluator raises DivergenceError, its message is
    recorded in `gap`, and the remaining evaluators still run.
    """
    start_time = time.perf_counter()
    stored_names = stored_record.metrics.keys() if stored_record else set[str]()
    angle = key[1] if part.fixed_angle is None else part.fixed_angle
    request = EvaluationRequest(key[0], angle, part)
    pending_evaluators = [
        evaluator
        for evaluator in part.evaluators
        if not (stored_record and stored_names >= evaluator.stored_names)
    ]
    models = train_models(context, request, pending_evaluators)
    metrics: Measurements = {}
    examples: Measurements = {}
    gap_reasons = []
    for evaluator in pending_evaluators:
        try:
            measurements = run_evaluator(evaluator, context, request, models)
            example_arrays = {
                name: value
                for name, value in measurements.items()
                if np.ndim(value) and name not in evaluator.series
            }
            metrics |= {
                name + evaluator.suffix: _serialize_metric(name, value)
                for name, value in measurements.items()
                if name not in example_arrays and name + evaluator.suffix not in stored_names
            }
            examples |= example_arrays
        except DivergenceError as error:
            gap_reasons.append(str(error))
    gap = "; ".join(dict.fromkeys(gap_reasons)) or None
    return ResultRecord(metrics, gap, time.perf_counter() - start_time, examples=examples)


def train_models(
    context: object, request: EvaluationRequest, evaluators: Sequence[Evaluator]
) -> TrainedModels:
    """Call each distinct `train` of the applicable `evaluators` once, and return the results."""
    train_functions = dict.fromkeys(
        evaluator.train for evaluator in evaluators if _is_applicable(evaluator, context, request)
    )
    return {train: train(context, request) for train in train_functions if train}


def run_evaluator(
    evaluator: Evaluator, context: object, request: EvaluationRequest, models: TrainedModels
) -> Measurements:
    """Return the measurements of `evaluator` on its model in `models`. This trains no encoder.

    Every value is None if the evaluator does not apply to `request`.

    Raises:
        DivergenceError: If that model is a TrainingFailure, or the evaluation diverges.
    """
    if not _is_applicable(evaluator, context, request):
        return dict.fromkeys([*evaluator.metrics, *evaluator.series])
    arguments = [require_trained(models[evaluator.train])] if evaluator.train else []
    return evaluator.evaluate(context, request, *arguments)


def train_and_evaluate(
    evaluator: Evaluator, context: object, request: EvaluationRequest
) -> Measurements:
    """Train any model that `evaluator` needs, and return its measurements."""
    return run_evaluator(evaluator, context, request, train_models(context, request, [evaluator]))


def _is_applicable(evaluator: Evaluator, context: object, request: EvaluationRequest) -> bool:
    """Return the evaluator's `is_applicable` for `request`, or True if it defines none."""
    return evaluator.is_applicable is None or evaluator.is_applicable(context, request)


def _serialize_metric(name: str, value: ArrayLike | None) -> float | str | None:
    """Convert `value` for a journal: a scalar to a float, and a series to a packed string.

    Raises:
        DivergenceError: If `value` contains NaN or infinity. The message names the metric `name`.
    """
    if value is None:
        return None
    if not np.isfinite(array := np.asarray(value)).all():
        raise DivergenceError(f"{name} is not finite")
    return pack_series(array) if array.ndim else float(array)
