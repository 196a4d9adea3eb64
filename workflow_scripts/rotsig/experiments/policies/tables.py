"""The policies experiment's tables: one row per point, and the advice derived from the points."""

import numpy as np
import pandas as pd

from rotsig.errors import RotsigError
from rotsig.experiments.policies.health import check_health
from rotsig.report.results import ResultsView
from rotsig.report.tables import build_points_table, get_cell_columns
from rotsig.settings.policies import NO_ROTATION, RotationPolicy
from rotsig.statistics.gains import START_ENCODER_INDEX, PolicyScores, select_recommended_policy
from rotsig.statistics.noise import IntervalEstimate
from rotsig.store.curves import Curve


def build_policy_tables(results: ResultsView) -> dict[str, pd.DataFrame]:
    """Return the `policies` table (one row per point) and the `advice` table (one per policy)."""
    curves = [results.load_with_series(curve) for curve in results.curves("policies")]
    points = build_points_table(curves, check_health).rename(columns={"angle": "rotation"})
    points["rotation"] = points.rotation.map(RotationPolicy.from_column).map(str)
    if points.dice_guess.isna().all():
        points = points.drop(columns=["dice", "dice_start", "dice_guess"])
    return {"policies": points, "advice": pd.concat(map(build_advice_table, curves))}


def get_task_metric(curve: Curve) -> str:
    """Return "dice" if the dataset of `curve` has masks, and "class_accuracy" otherwise."""
    return "dice" if curve.has_metrics("dice_guess") else "class_accuracy"


def list_policies(curve: Curve) -> list[RotationPolicy]:
    """Return the policies that `curve` compares, weakest first."""
    return sorted(map(RotationPolicy.from_column, curve.angle), key=lambda policy: policy.strength)


def build_advice_table(curve: Curve) -> pd.DataFrame:
    """Return one row per policy, weakest first: its mean score, gains and `recommended` flag.

    A policy that failed for any seed has NaN as its score and gains.
    """
    metric = get_task_metric(curve)
    policies = list_policies(curve)
    columns = [curve.angle.tolist().index(policy.to_column()) for policy in policies]
    seed_indices = np.flatnonzero(np.isfinite(curve[f"{metric}_start"][:, 0]))
    complete_columns = [
        column
        for column in columns
        if len(seed_indices) and np.isfinite(curve[metric][seed_indices, column]).all()
    ]
    no_rotation_index = next(
        (
            index
            for index, column in enumerate(complete_columns)
            if curve.angle[column] == NO_ROTATION.to_column()
        ),
        -1,
    )
    complete_count = len(complete_columns)
    gains = dict.fromkeys(["start", "none", "best"], [IntervalEstimate(np.nan)] * complete_count)
    if complete_columns:
        # In `scores`, the starting encoder precedes the policies, whose indices are offset by 1.
        scores = _collect_image_scores(curve, metric, seed_indices, complete_columns)
        best_index = 1 + int(scores.means[:, 1:].mean(axis=0).argmax())
        baseline_indices = {"start": START_ENCODER_INDEX, "best": best_index} | (
            {"none": 1 + no_rotation_index} if no_rotation_index >= 0 else {}
        )
        for name, baseline_index in baseline_indices.items():
            gains[name] = [
                scores.estimate_gain(1 + index, baseline_index) for index in range(complete_count)
            ]
    recommended_index = select_recommended_policy(gains["start"], gains["none"], no_rotation_index)
    start_score, guess_score = (
        pd.Series(curve[f"{metric}_{suffix}"][seed_indices, 0]).mean()
        for suffix in ("start", "guess")
    )
    rows = []
    for policy, column in zip(policies, columns, strict=True):
        index = complete_columns.index(column) if column in complete_columns else None
        mean_score = np.nan if index is None else start_score + gains["start"][index].value
        row: dict[str, object] = {"rotation": str(policy), "metric": metric, "mean": mean_score}
        for name, estimates in gains.items():
            estimate = IntervalEstimate(np.nan) if index is None else estimates[index]
            row |= estimate.to_columns(f"gain_over_{name}")
        # A gain does not justify pretraining unless the score also exceeds the constant baseline.
        row["recommended"] = (
            index is not None and index == recommended_index and mean_score > guess_score
        )
        rows.append(get_cell_columns(curve) | row | {"start": start_score, "guess": guess_score})
    return pd.DataFrame(rows)


def load_advice_by_curve(results: ResultsView) -> list[tuple[Curve, pd.DataFrame]]:
    """Return each policies curve, paired with its rows of the stored advice table."""
    rows_by_cell = results.table("advice").groupby(["dataset", "encoder", "method"], sort=False)
    return list(zip(results.curves("policies"), (rows for _, rows in rows_by_cell), strict=True))


def _collect_image_scores(
    curve: Curve, metric: str, seed_indices: np.ndarray, columns: list[int]
) -> PolicyScores:
    """Return per-image test scores of the starting encoder, then of the policies in `columns`."""
    names = f"{metric}_by_image", f"{metric}_by_image_start", f"{metric}_groups"
    policy_scores, start_scores, groups = (curve.series[name][seed_indices] for name in names)
    test_masks = np.isfinite(groups[:, 0])
    all_scores = np.concatenate([start_scores[:, :1], policy_scores[:, columns]], axis=1).astype(
        float
    )
    return PolicyScores(
        [scores[:, mask] for scores, mask in zip(all_scores, test_masks, strict=True)],
        [seed_groups[mask] for seed_groups, mask in zip(groups[:, 0], test_masks, strict=True)],
    )


def select_export_policy(curve: Curve | None, requested_policy: str | None) -> tuple[float, str]:
    """Return the stored column and name of `requested_policy`, by default the recommended one.

    Raises:
        RotsigError: If `requested_policy` is invalid, or is None and no policy is recommended.
    """
    if requested_policy is None:
        if not curve:
            raise RotsigError("There is no advice yet. Run 'rotsig advise', or pass --rotation.")
        if (recommended_rows := build_advice_table(curve).query("recommended")).empty:
            raise RotsigError("No policy was recommended. To train one anyway, pass --rotation.")
        requested_policy = recommended_rows.rotation.iloc[0]
    try:
        policy = RotationPolicy.from_name(requested_policy)
    except ValueError as error:
        raise RotsigError(f"--rotation: {error}") from None
    return policy.to_column(), str(policy)
