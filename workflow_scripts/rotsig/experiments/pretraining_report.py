"""Report text and summary values that describe how encoders were pretrained."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rotsig.errors import format_count
from rotsig.methods import METHODS
from rotsig.report.findings import (
    format_percentage_points,
    get_display_name,
    get_start_encoder_title,
    join_with_and,
)
from rotsig.report.provenance import format_count_range
from rotsig.report.results import ResultsView
from rotsig.settings.shared import AUTO_STEP_COUNT
from rotsig.statistics.angle_grid import is_nonzero_angle
from rotsig.statistics.noise import estimate_mean_over_seeds
from rotsig.store.curves import Curve

_OPTIMIZER_TITLES = {"adamw": "AdamW", "sgd": "SGD", "lars": "LARS"}
_MAX_LOSS_VALUES = 500_000  # The limit on per-step loss values embedded in the page.


def format_pretraining_length(curves: Sequence[Curve]) -> str:
    """Return the length of one pretraining run, such as "200 steps" or "80 to 200 steps".

    If the curves record no split sizes, return the epoch count or an approximate step count.
    """
    schedule = curves[0].provenance.settings["pretraining"]["schedule"]
    epochs, batch_size = schedule["epochs"], schedule["batch_size"]
    summaries = filter(None, (curve.provenance.data.summary for curve in curves))
    steps_per_epoch = {
        max(split.train // batch_size, 1) for summary in summaries for split in summary.splits
    }
    if not steps_per_epoch:
        return format_count(epochs, "epoch") if epochs else f"about {AUTO_STEP_COUNT} steps"
    step_counts = {
        steps * (epochs or math.ceil(AUTO_STEP_COUNT / steps)) for steps in steps_per_epoch
    }
    return f"{format_count_range(step_counts)} step{'s' * (step_counts != {1})}"


def describe_initial_weights(curves: Sequence[Curve]) -> str:
    """Return sentences that name the encoder before pretraining and explain it as the baseline."""
    start_title = get_start_encoder_title(curve.provenance.weights for curve in curves)
    imagenet_note = ", as it was trained on that large set of photographs"
    return (
        f"Pretraining began from {start_title}{imagenet_note * ('ImageNet' in start_title)}. "
        "Its scores, where shown, are what doing nothing gives."
    )


def describe_pretraining(curves: Sequence[Curve]) -> str:
    """Return the Methods sentences on initial weights, methods, hyperparameters and schedule."""
    recipes = [curve.provenance.settings["pretraining"] for curve in curves]
    encoder_descriptions = dict.fromkeys(
        f"{get_display_name(curve.provenance.encoder)} ({curve.provenance.weights})"
        for curve in curves
    )
    method_descriptions = []
    for method, settings in {recipe["method"]: recipe["contrastive"] for recipe in recipes}.items():
        method_curves = [
            curve
            for curve, recipe in zip(curves, recipes, strict=True)
            if recipe["method"] == method
        ]
        # If the settings fix no learning rate, use the rates that the runs recorded.
        learning_rates = {settings["learning_rate"]} - {None} or {
            rate
            for curve in method_curves
            if curve.has_metrics("learning_rate")
            for rate in pd.Series(curve["learning_rate"].ravel()).dropna()
        }
        phrases = [_OPTIMIZER_TITLES[settings["optimizer"]]]
        if learning_rates:
            rates_text = " or ".join(f"{rate:g}" for rate in sorted(learning_rates))
            phrases.append(f"peak learning rate {rates_text}")
        remaining_keys = (key for key in settings if key not in {"optimizer", "learning_rate"})
        phrases += [
            f"{key.replace('_', ' ')} {settings[key]:g}" for key in remaining_keys if settings[key]
        ]
        phrases = [phrase.replace("queue", "a queue of at most") for phrase in phrases]
        method_descriptions.append(f"{get_display_name(method)} ({', '.join(phrases)})")
    frozen_flags = {recipe["schedule"].get("batch_norm") == "frozen" for recipe in recipes}
    batch_norm_text = " or ".join(
        "frozen" if is_frozen else "estimated anew" for is_frozen in sorted(frozen_flags)
    )
    return (
        f"Starting from timm's {join_with_and(encoder_descriptions)}, we pretrained with "
        f"{join_with_and(method_descriptions)} for {format_pretraining_length(curves)} at a batch "
        f"size of {recipes[0]['schedule']['batch_size']}, with a cosine schedule and batch-norm "
        f"statistics {batch_norm_text}. Test images were not pretrained on."
    )


def describe_rotation(curves: Sequence[Curve]) -> str:
    """Return the Methods sentence on the first curve's angles, interpolation and corner fill."""
    rotation, angles = curves[0].provenance.settings["rotation"], curves[0].angle
    fill = {"reflect": "reflected", 0: "black"}.get(rotation["fill"], f"grey ({rotation['fill']})")
    return (
        f"Images were rotated by each of {format_count(len(angles), 'angle')} from {angles[0]:g} "
        f"to {angles[-1]:g} degrees, with {rotation['interpolation']} interpolation and {fill} "
        "corners."
    )


def collect_references(curves: Sequence[Curve]) -> list[str]:
    """Return the citations of the pretraining methods that `curves` used, and of timm."""
    method_names = {curve.provenance.settings["pretraining"]["method"] for curve in curves}
    references = [METHODS[name].reference for name in method_names & METHODS.keys()]
    return [*filter(None, references), "Wightman (2019). PyTorch Image Models (timm)."]


def compute_means_by_seed(
    curves: Sequence[Curve], metric: str, baseline_metric: str
) -> pd.DataFrame:
    """Average `metric` over all curves and nonzero angles, giving one row per seed.

    The mean is in the column "value". If any curve also has `baseline_metric`, its mean is in the
    column "start", and only points that have both are used. The table is empty if no curve has
    `metric`.
    """
    metrics_by_column = (
        {"value": metric, "start": baseline_metric}
        if any(curve.has_metrics(metric, baseline_metric) for curve in curves)
        else {"value": metric}
    )
    tables = [
        pd.DataFrame(
            {
                column: curve[name][:, is_nonzero_angle(curve.angle)].ravel()
                for column, name in metrics_by_column.items()
            },
            index=curve.seed.repeat(is_nonzero_angle(curve.angle).sum()),
        )
        for curve in curves
        if curve.has_metrics(*metrics_by_column.values())
    ]
    return pd.concat(tables).dropna().groupby(level=0).mean() if tables else pd.DataFrame()


def format_baseline_comparison(means: pd.DataFrame, baseline_title: str) -> str:
    """Return a clause such as ", against 70% for <baseline_title>: +2.0 points".

    `means` comes from `compute_means_by_seed`. Return "" if it has no baseline column.
    """
    if "start" not in means:
        return ""
    change = pd.Series(
        estimate_mean_over_seeds((means.value - means.start).to_numpy()).to_columns("change")
    )
    change_text = format_percentage_points(change, "change")
    return f", against {means.start.mean():.0%} for {baseline_title}: {change_text}"


def load_mean_losses(results: ResultsView, curve: Curve, curve_count: int) -> dict[float, NDArray]:
    """Return the pretraining loss per step, averaged over seeds, by angle ({} if none is stored).

    Angles are subsampled to at most 36, and further if `curve_count` such curves would exceed
    `_MAX_LOSS_VALUES`.
    """
    if not any("loss_by_step" in part.series for part in curve.provenance.parts.values()):
        return {}
    losses = results.load_with_series(curve).series["loss_by_step"]
    max_angle_count = int(
        np.clip(_MAX_LOSS_VALUES // (curve_count * max(losses.shape[2], 1)), 1, 36)
    )
    angle_indices = range(0, len(curve.angle), math.ceil(len(curve.angle) / max_angle_count))
    means = {
        curve.angle[index].item(): np.ma.masked_invalid(losses[:, index]).mean(axis=0)
        for index in angle_indices
    }
    return {angle: mean.filled(np.nan) for angle, mean in means.items() if mean.count()}
