"""A study's results, computed from its curves alone: no config, data or torch is needed."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rotsig.errors import RotsigError, format_suggestion
from rotsig.experiments import EXPERIMENTS
from rotsig.files import write_bytes_atomic
from rotsig.planning.output_rules import EXPERIMENT_OUTPUTS, OutputRule, OutputRules, get_table_path
from rotsig.planning.study_name import build_study_name
from rotsig.report.health import HealthCheck, build_health_table
from rotsig.report.sections import ReportImage
from rotsig.report.tables import build_points_table, read_table, to_escaped_csv
from rotsig.settings.fields import to_absolute_path
from rotsig.settings.shared import RESULTS_DIR
from rotsig.store.curves import Curve, read_curve
from rotsig.store.examples import PICTURES_DIRECTORY, load_examples

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The content of an output file: text, a table or a figure. None is a figure without data.
type OutputContent = str | pd.DataFrame | Figure | None


class StudyResults:
    """The results of the study in `study_directory`, given its `curves` by path.

    Tables and figures are computed on demand, and nothing is written to disk.
    """

    def __init__(self, study_directory: Path, curves: Mapping[Path, Curve]) -> None:
        self.study_directory = study_directory
        self.curve_paths = list(curves)
        self.all_curves = list(curves.values())
        self.output_rules = OutputRules(curve.provenance for curve in self.all_curves)
        self._compute_table_csv = cache(
            lambda name: to_escaped_csv(self._compute_output(get_table_path(name)))
        )

    def __repr__(self) -> str:
        return f"<rotsig study {self.study_directory.name!r}: {len(self.all_curves)} curves>"

    def curves(self, experiment: str) -> list[Curve]:
        """Return the curves of `experiment`; the list is empty if the study did not run it."""
        return [curve for curve in self.all_curves if curve.provenance.experiment == experiment]

    def table(self, name: str) -> pd.DataFrame:
        """Return the content of tables/<name>.csv, computed from the curves."""
        return read_table(StringIO(self._compute_table_csv(name)))

    def plot(self, name: str | None = None, style: str | os.PathLike | None = None) -> "Figure":
        """Return the matplotlib figure of figures/<name>.png, by default the study's first.

        `style` is the path of a matplotlib style file.
        """
        from rotsig.report.style import encode_figure, use_figure_style

        name = name or next(
            Path(file).stem for file in self.output_rules.linked_files if file.endswith(".png")
        )
        with use_figure_style(Path(style) if style else None):
            figure = cast("Figure | None", self._compute_output(f"figures/{name}.png"))
        if figure is None:
            raise RotsigError(f"This study has no values for the figure {name!r}.")
        # This lets a notebook display the figure without pyplot.
        figure._repr_png_ = lambda: encode_figure(figure, "png")  # type: ignore[attr-defined]
        return figure

    def compute_outputs(self, rule: OutputRule) -> Mapping[str, OutputContent]:
        """Return the tables and figures of `rule` by file stem."""
        if rule.name == "health_table":
            return {"health": build_health_table(self.all_curves, run_health_checks)}
        if rule.name == "points_table":
            experiment = rule.experiments[0]
            return {experiment: build_points_table(self.curves(experiment), run_health_checks)}
        output_spec = next(spec for _, spec in EXPERIMENT_OUTPUTS if spec.rule_name == rule.name)
        return cast("Mapping[str, OutputContent]", output_spec.build(self))

    def _compute_output(self, file: str) -> OutputContent:
        """Compute the table or figure at `file`, a path relative to the study directory."""
        path = Path(file)
        if file not in self.output_rules.linked_files:
            available_names = (
                Path(linked_file).stem
                for linked_file in self.output_rules.linked_files
                if linked_file.endswith(path.suffix)
            )
            raise RotsigError(
                f"This study has no {path.parent.name[:-1]} {path.stem!r}. "
                f"{format_suggestion(path.stem, available_names)}"
            )
        rule = next(rule for rule in self.output_rules.all_rules if file in rule.output_files)
        return self.compute_outputs(rule)[path.stem]

    # The remaining methods are for the experiments: see ResultsView in rotsig.report.results.

    def load_with_series(self, curve: Curve) -> Curve:
        """Read `curve` again from its file, including the series that `curves` omits."""
        matches = [candidate.provenance is curve.provenance for candidate in self.all_curves]
        return read_curve(self.curve_paths[matches.index(True)])

    def load_images(self, experiment: str) -> dict[str, NDArray[np.uint8]]:
        """Return the available images by dataset name. Curves alone provide none."""
        return {}

    def load_examples(self, curve: Curve) -> dict[str, NDArray]:
        """Return the example arrays of `curve`, or {} if they are unavailable."""
        return curve.examples or load_examples(self.study_directory, curve.provenance.examples)


class CachedStudyResults(StudyResults):
    """Results whose tables and figures are read from the files already written."""

    def table(self, name: str) -> pd.DataFrame:
        return read_table(self.study_directory / get_table_path(name))

    def read_figure_png(self, name: str) -> bytes:
        return (self.study_directory / "figures" / f"{name}.png").read_bytes()

    def resolve_private_image(
        self, caption: str, name: str, content: "bytes | Figure | None" = None
    ) -> list[ReportImage]:
        """Return a list with the report image pictures/<name>.png, or [] if that file is absent.

        Any `content` is saved first: PNG bytes as they are, and a figure as both PNG and PDF.
        """
        file = f"{PICTURES_DIRECTORY}/{name}.png"
        if isinstance(content, bytes):
            write_bytes_atomic(self.study_directory / file, content)
        elif content:
            from rotsig.report.style import save_figure

            for path in (
                self.study_directory / file,
                self.study_directory / PICTURES_DIRECTORY / f"{name}.pdf",
            ):
                save_figure(content, path)
        # Unlike Path.is_file, os.path.isfile does not raise for an invalid file name.
        exists = os.path.isfile(self.study_directory / file)  # noqa: PTH113
        return [ReportImage(caption, file)] if exists else []


def run_health_checks(curve: Curve) -> Iterable[HealthCheck]:
    """Run the health checks that the experiment of `curve` defines."""
    return EXPERIMENTS[curve.provenance.experiment].results.check_health(curve)


def load_curves(source_path: str | os.PathLike) -> tuple[Path, dict[Path, Curve]]:
    """Return the study directory and its curves by path, without their series.

    `source_path` is a study directory, its curves/ subdirectory, or a file of curves to import.
    For a file, the paths are those where the curves would be stored; nothing is written.
    """
    path = to_absolute_path(Path(source_path))
    if not path.exists():
        raise RotsigError(f"{source_path} does not exist. Correct the path.")
    if path.is_file():
        if path.suffix.lower() not in {".csv", ".tsv", ".txt", ".npy", ".npz"}:
            raise RotsigError(
                f"{source_path} is not a .csv, .npy or .npz file. "
                "Pass such a file, or a study directory."
            )
        experiment_name, import_curves = next(
            (name, experiment.results.import_curves)
            for name, experiment in EXPERIMENTS.items()
            if experiment.results.import_curves
        )
        study_directory = RESULTS_DIR / build_study_name([path.stem])
        return study_directory, {
            study_directory / "curves" / experiment_name / f"{index:05}.h5": curve
            for index, curve in enumerate(import_curves(path))
        }
    study_directory = (
        path.resolve().parent if path.name == "curves" and not (path / "curves").exists() else path
    )
    curves = {
        curve_path: read_curve(curve_path, series=False)
        for curve_path in sorted(study_directory.glob("curves/**/[!.]*.h5"))
    }
    if not curves:
        raise RotsigError(
            f"{source_path} contains no curves. Pass a study directory, such as results/demo."
        )
    if unknown := {curve.provenance.experiment for curve in curves.values()} - EXPERIMENTS.keys():
        raise RotsigError(
            f"{source_path} contains the experiment {unknown.pop()!r}, "
            "which this installation of rotsig does not define."
        )
    return study_directory, _sort_in_config_order(study_directory, curves)


def _sort_in_config_order(study_directory: Path, curves: dict[Path, Curve]) -> dict[Path, Curve]:
    """Sort `curves` by experiment, then by dataset, encoder and method in the config's order.

    Curves do not record that order, so it is recovered from the rows of the stored tables. Names
    that are not in a table come last.
    """
    columns = ["dataset", "encoder", "method"]
    orders_by_experiment = {}
    for experiment in EXPERIMENTS:
        with suppress(OSError, ValueError):
            table = pd.read_csv(
                study_directory / get_table_path(experiment),
                usecols=columns.__contains__,
                dtype=str,
            )
            orders_by_experiment[experiment] = {
                column: list(table[column].unique()) for column in table
            }

    def get_sort_key(path: Path) -> list[int]:
        provenance = curves[path].provenance
        orders = orders_by_experiment.get(provenance.experiment, {}).items()
        indices = (
            [*order, getattr(provenance, column)].index(getattr(provenance, column))
            for column, order in orders
        )
        return [list(EXPERIMENTS).index(provenance.experiment), *indices]

    return {path: curves[path] for path in sorted(curves, key=get_sort_key)}
