"""The rules that build tables, figures and the report from curves, and their targets."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rotsig.experiments import EXPERIMENTS
from rotsig.experiments.experiment import OutputSpec
from rotsig.store.cell_store import CACHE_DIRECTORY
from rotsig.store.cells import Cell
from rotsig.store.curves import Provenance
from rotsig.store.migrations import list_obsolete_outputs

REPORT_FILE = "report.html"
# Holds the summary that a run prints last, and each experiment's full summary.
VERDICT_FILE = f"{CACHE_DIRECTORY}/verdict.json"
PROGRESS_FIGURE_FILE = "figures/progress.png"


@dataclass(frozen=True)
class OutputRule:
    """A Snakemake rule that reads curves. Its paths are relative to the study's directory.

    Attributes:
        output_files: A description of each output, by path.
        experiments: The names of the experiments whose curves the rule reads.
        input_files: The outputs of other rules that it reads.
    """

    name: str
    output_files: dict[str, str]
    experiments: list[str]
    input_files: list[str] = field(default_factory=list)


def get_table_path(name: str) -> str:
    """Return the path of the table `name`, relative to the study's directory."""
    return f"tables/{name}.csv"


def _build_output_rule(experiment: str, output: OutputSpec) -> OutputRule:
    """Return the rule that writes `output`'s tables as CSV, and its figures as PNG and PDF."""
    output_files = {
        get_table_path(name): description for name, description in output.tables.items()
    }
    output_files |= {
        f"figures/{name}.{extension}": description
        for name, description in output.figures.items()
        for extension in ("png", "pdf")
    }
    experiments = [experiment, *output.extra_experiments]
    return OutputRule(
        output.rule_name, output_files, experiments, list(map(get_table_path, output.input_tables))
    )


EXPERIMENT_OUTPUTS = [
    (name, output)
    for name, experiment in EXPERIMENTS.items()
    for output in experiment.results.outputs
]
_EXTRA_TARGETS = [output.target for _, output in EXPERIMENT_OUTPUTS if output.target]
TARGETS = list(dict.fromkeys([*EXPERIMENTS, *_EXTRA_TARGETS, "figures", "report"]))

LEGACY_OUTPUT_FILES = list_obsolete_outputs(EXPERIMENTS)
ALL_OUTPUT_FILES = [
    *(file for pair in EXPERIMENT_OUTPUTS for file in _build_output_rule(*pair).output_files),
    *map(get_table_path, ["health", *EXPERIMENTS]),
    *(REPORT_FILE, VERDICT_FILE, *LEGACY_OUTPUT_FILES),
]


class OutputRules:
    """The output rules that apply to a set of cells, or to the provenances of stored curves.

    Attributes:
        enabled_outputs: An (experiment name, OutputSpec) pair for each output that applies.
        points_table_rules: By experiment name, the rule that writes a row per point.
        linked_files: By path, a description of each table and figure. The report links to all.
        named_rules: The rules with a unique name: all except `points_table_rules`.
        all_rules: Every rule, in topological order.
    """

    def __init__(self, cells: Iterable[Cell | Provenance]) -> None:
        part_names: dict[str, set[str]] = {name: set() for name in EXPERIMENTS}
        for cell in cells:
            part_names[cell.experiment].update(cell.parts)
        self.enabled_outputs = [
            (name, output)
            for name, output in EXPERIMENT_OUTPUTS
            if output.is_enabled(part_names[name])
        ]
        self.points_table_rules = {
            name: OutputRule(
                "points_table", {get_table_path(name): f"Every value of {name}"}, [name]
            )
            for name, experiment in EXPERIMENTS.items()
            if part_names[name] and experiment.results.has_points_table
        }
        health_files = {get_table_path("health"): "The trainings that failed a check"}
        analysis_rules = [_build_output_rule(*pair) for pair in self.enabled_outputs]
        analysis_rules.append(OutputRule("health_table", health_files, list(EXPERIMENTS)))
        self.linked_files = {
            path: description
            for rule in [*self.points_table_rules.values(), *analysis_rules]
            for path, description in rule.output_files.items()
        }
        report_files = dict.fromkeys([REPORT_FILE, VERDICT_FILE], "")
        self.report_rule = OutputRule(
            "report_page", report_files, list(EXPERIMENTS), list(self.linked_files)
        )
        self.named_rules = [*analysis_rules, self.report_rule]
        self.all_rules = [*self.points_table_rules.values(), *self.named_rules]

    def get_target_rules(self, target: str) -> list[OutputRule]:
        """Return the rules whose outputs `target`, one of `TARGETS`, requests."""
        if target == "report":
            return [self.report_rule]
        if target == "figures":
            return [
                _build_output_rule(name, output)
                for name, output in self.enabled_outputs
                if output.figures
            ]
        rules = [
            _build_output_rule(name, output)
            for name, output in self.enabled_outputs
            if target == (output.target or name)
        ]
        return (
            [*rules, self.points_table_rules[target]]
            if target in self.points_table_rules
            else rules
        )
