"""The definition of a cell: one recipe on one dataset, whose results form one curve."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from rotsig.data.preprocessed import DatasetHashes, PreprocessingConfig, is_split_followed
from rotsig.errors import TrainingFailure
from rotsig.settings.angles import order_coarse_to_fine
from rotsig.settings.encoders import to_path_component
from rotsig.settings.fields import FrozenModel
from rotsig.settings.identity import TrialConfig, compute_digest

Point = tuple[int, float]  # seed, angle
RecordKey = tuple[int, float, str]  # seed, angle, part
MetricScope = Literal["point", "seed", "curve"]
Measurements = dict[str, Any]  # by name: a number, None or an array
SettingsJSON = dict[str, Any]  # a cell's settings as raw JSON
ControlOrNone = Any  # rotsig.controls.base.Control, which this lower layer must not import
MAIN_PART = "main"
NO_ANGLE = 0.0  # the angle under which an angle-independent value is stored


@dataclass(frozen=True)
class Evaluator[Context, Model]:
    """One way to score a trained model.

    Attributes:
        metrics: Names of its scalar results; a value is None where it does not apply.
        evaluate: Called as `evaluate(context, request)`, with the experiment's evaluation context.
            Returns `metrics` and `series` by name; any other arrays are stored as examples. May
            raise DivergenceError.
        series: Names of its results that are one-dimensional arrays.
        setting: The recipe field that only this evaluator reads, so that a change to that field
            leaves the other evaluators' values valid.
        protocol: A version number. Increment it when a change to `evaluate` changes its values.
        suffix: Appended to the names in `metrics` and `series` when they are stored.
        train: Returns the model to score, which becomes the third argument of `evaluate`. It is
            called once for all evaluators of a part that share it.
        is_applicable: If it returns False, neither `train` nor `evaluate` is called, and every
            value is None.
    """

    name: str
    metrics: tuple[str, ...]
    evaluate: (
        Callable[[Context, "EvaluationRequest"], Measurements]
        | Callable[[Context, "EvaluationRequest", Model], Measurements]
    )
    series: tuple[str, ...] = ()
    setting: str = ""
    protocol: int = 1
    suffix: str = ""
    train: Callable[[Context, "EvaluationRequest"], Model | TrainingFailure] | None = None
    is_applicable: Callable[[Context, "EvaluationRequest"], bool] | None = None

    def with_suffix(self, suffix: str) -> "Evaluator":
        """Return a copy whose values are stored as `<name>_<suffix>`."""
        return replace(self, suffix=f"_{suffix}")

    @cached_property
    def stored_names(self) -> frozenset[str]:
        """The names of its metrics and series, with `suffix`."""
        return frozenset(name + self.suffix for name in (*self.metrics, *self.series))


@dataclass(frozen=True)
class MetricGroup:
    """A part of a cell: the evaluators of one model, whose values are stored as one record.

    Attributes:
        per: How often it is computed. A baseline that ignores the angle is computed per seed.
        control: The Control that distinguishes its model from the main one.
        fixed_angle: If set, it is evaluated at this angle instead of the point's.
        is_user_selected: Whether the user named it in the config.
    """

    evaluators: tuple[Evaluator, ...]
    per: MetricScope = "point"
    control: ControlOrNone = None
    fixed_angle: float | None = None
    is_user_selected: bool = False

    @cached_property
    def metrics(self) -> tuple[str, ...]:
        """The stored metric names: every evaluator's first, then every second, and so on."""
        names_by_evaluator = (
            [name + evaluator.suffix for name in evaluator.metrics] for evaluator in self.evaluators
        )
        return tuple(name for names in zip_longest(*names_by_evaluator) for name in names if name)

    @cached_property
    def series(self) -> tuple[str, ...]:
        return tuple(
            name + evaluator.suffix for evaluator in self.evaluators for name in evaluator.series
        )

    @cached_property
    def stored_names(self) -> frozenset[str]:
        return frozenset((*self.metrics, *self.series))


class EvaluationRequest(NamedTuple):
    """The point and part for which an evaluator is called."""

    seed: int
    angle: float
    part: MetricGroup


def get_record_key(
    part_name: str, per: MetricScope, seed: int, angle: float, first_seed: int
) -> RecordKey:
    """Return the key of a part's record at the point (`seed`, `angle`).

    A part that is shared per seed is stored at NO_ANGLE; one per curve also at `first_seed`.
    """
    if per == "point":
        return seed, angle, part_name
    return seed if per == "seed" else first_seed, NO_ANGLE, part_name


class CacheKey(FrozenModel):
    """The inputs common to all points of one identity: settings, data hashes and weights digest.

    The first weights that a study uses under an encoder name do not enter the identity. For any
    later weights under that name, `replaced` is True and their digest does.
    """

    settings: SettingsJSON
    data: tuple[str | None, ...]
    weights: str | None = None
    replaced: bool = False

    @property
    def identity(self) -> str:
        """The digest of this key, which names its journal directory."""
        return compute_digest(self.settings, self.data, *[self.weights] * self.replaced)

    def has_compatible_weights(self, other: "CacheKey") -> bool:
        """Return whether the two weights digests are equal, or either is unknown."""
        return not (self.weights and other.weights) or self.weights == other.weights


@dataclass(frozen=True, kw_only=True)
class Cell:
    """The specification of one curve: a recipe on a dataset, over seeds and optionally angles.

    `variant` names a modification of the method's default recipe. `partner` is a second dataset,
    on which the model of the corresponding cell without a partner is evaluated.
    """

    dataset: str
    recipe: TrialConfig
    preprocessing: PreprocessingConfig
    seeds: tuple[int, ...]
    parts: dict[str, MetricGroup]
    angles: tuple[float, ...] = ()
    encoder: str = ""
    method: str = ""
    variant: str = ""
    weights: str = ""
    partner: str = ""

    @property
    def experiment(self) -> str:
        return self.recipe.experiment

    @property
    def datasets(self) -> list[str]:
        return [self.dataset, self.partner] if self.partner else [self.dataset]

    @property
    def model_name(self) -> str:
        """The encoder, method and variant, joined into one path component."""
        return to_path_component("-".join(filter(None, [self.encoder, self.method, self.variant])))

    @property
    def key(self) -> str:
        """The curve's path under curves/, without the extension."""
        partner_directory = self.partner and f"on-{self.partner}"
        return "/".join(
            filter(None, [self.experiment, self.dataset, partner_directory, self.model_name])
        )

    @property
    def columns(self) -> tuple[float, ...]:
        """The curve's angle axis: `angles`, or only NO_ANGLE if the cell has none."""
        return self.angles or (NO_ANGLE,)

    @property
    def point_count(self) -> int:
        return len(self.seeds) * len(self.columns)

    @property
    def evaluators(self) -> list[Evaluator]:
        return [evaluator for part in self.parts.values() for evaluator in part.evaluators]

    @cached_property
    def settings(self) -> SettingsJSON:
        """The recipe as JSON, plus every evaluator's `protocol` that is not 1."""
        protocols = {
            evaluator.name: evaluator.protocol
            for evaluator in self.evaluators
            if evaluator.protocol != 1
        }
        return self.recipe.model_dump(mode="json") | ({"protocols": protocols} if protocols else {})

    @cached_property
    def settings_digest(self) -> str:
        return compute_digest(self.settings, self.preprocessing)

    @cached_property
    def float32_settings(self) -> SettingsJSON:
        """`settings` with `precision: auto` set to float32, whose points are valid for auto."""
        text = json.dumps(self.settings).replace('"precision": "auto"', '"precision": "float32"')
        return json.loads(text)

    def is_compatible_digest(self, settings_digest: str) -> bool:
        """Return whether `settings_digest` is that of `settings` or of `float32_settings`."""
        return settings_digest in (
            self.settings_digest,
            compute_digest(self.float32_settings, self.preprocessing),
        )

    def build_cache_key(
        self, dataset_hashes: DatasetHashes, settings: dict[str, object] | None = None
    ) -> CacheKey:
        """Return a cache key without weights, for `settings` or by default `self.settings`."""
        hashes = tuple(getattr(dataset_hashes, name) for name in self.recipe.data_hash_fields)
        hashes += ("balanced",) * dataset_hashes.balanced
        if is_split_followed(dataset_hashes.split_origin, self.recipe.uses_public_split):
            hashes += ("declared", dataset_hashes.split_digest)
        return CacheKey(settings=settings or self.settings, data=hashes)

    def get_training_identity(self, cache_key: CacheKey) -> str:
        """Return a digest of the settings and data hashes that determine the trained model."""
        evaluator_fields = {"protocols", *(evaluator.setting for evaluator in self.evaluators)}
        training_settings = {
            key: value for key, value in cache_key.settings.items() if key not in evaluator_fields
        }
        return compute_digest(training_settings, *cache_key.data)

    def get_evaluator_identity(self, evaluator: Evaluator, cache_key: CacheKey) -> str:
        """Return a digest of the settings and data hashes that determine `evaluator`'s values."""
        protocol = cache_key.settings.get("protocols", {}).get(evaluator.name)
        return compute_digest(
            self.get_training_identity(cache_key),
            cache_key.settings.get(evaluator.setting),
            protocol,
        )

    def get_points(self) -> list[Point]:
        """Return every (seed, angle) in execution order, which is coarse to fine in angle."""
        return [
            (seed, angle) for angle in order_coarse_to_fine(self.columns) for seed in self.seeds
        ]

    def get_record_keys(self, points: Iterable[Point]) -> list[RecordKey]:
        """Return the keys of the records that `points` must compute.

        A part that several points share is assigned to the first of them.
        """
        first_seed, first_angle = self.seeds[0], self.columns[0]
        return [
            get_record_key(name, part.per, seed, angle, first_seed)
            for seed, angle in points
            for name, part in self.parts.items()
            if part.per == "point"
            or (seed if part.per == "curve" else first_seed, angle) == (first_seed, first_angle)
        ]

    def get_point(self, key: RecordKey) -> Point:
        """Return the point that computes the record with `key`."""
        seed, angle, part_name = key
        return seed, angle if self.parts[part_name].per == "point" else self.columns[0]
