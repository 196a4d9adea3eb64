"""Studies with synthetic curves, and a page object that drives their reports in a browser."""

from contextlib import chdir, contextmanager
from dataclasses import replace

import pandas as pd
import pytest

from benchmarks.generated import build_grid_config, write_generated_curves
from rotsig.config.loading import load_settings, merge_configs
from rotsig.planning.study import Study
from rotsig.store.curves import read_curve, write_curve
from study_harness import Workspace

XSS_PAYLOAD = "</script><img src=x onerror=alert(1)>"


def generate_workspace(directory, dataset_count=4, encoder_count=2, seed_count=3, **overrides):
    """Write synthetic curves under `directory`; return the workspace and the sorted curve paths."""
    config = merge_configs(
        build_grid_config(dataset_count, encoder_count, 15, seed_count), overrides
    )
    directory.mkdir(exist_ok=True)
    with chdir(directory):
        write_generated_curves(Study(load_settings(config)))
    workspace = Workspace(directory, config)
    return workspace, sorted(workspace.results_dir.glob("curves/**/*.h5"))


@contextmanager
def edit_curve(path, output_path=None, **provenance_updates):
    """Yield the curve at `path` to modify in place, then write it to `output_path` or `path`."""
    curve = read_curve(path)
    yield curve
    write_curve(
        output_path or path,
        replace(curve, provenance=curve.provenance.model_copy(update=provenance_updates)),
    )


class ReportPage:
    """A report, opened from its file in a viewport of `width` pixels.

    `errors` collects every console message, page error, alert and network request.
    """

    def __init__(self, browser, results_dir, width):
        self.results_dir, self.errors = results_dir, []
        self.page = page = browser.new_page(
            viewport={"width": width, "height": 800}, has_touch=True
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda payload: self.errors.append(str(payload)))
        page.on(
            "request",
            lambda request: request.url.startswith("file:") or self.errors.append(request.url),
        )
        page.goto((results_dir / "report.html").as_uri())
        page.locator(".explorer[aria-busy=true]").first.wait_for(state="detached")
        self.dialog = page.locator("#cell")
        assert page.evaluate("document.documentElement.scrollWidth") <= width

    def get_text(self, selector="body"):
        """Return the text of the first element that matches, with whitespace collapsed."""
        return " ".join(self.page.locator(selector).first.inner_text().split())

    def read_table(self, name):
        return pd.read_csv(self.results_dir / f"tables/{name}.csv")

    def read_values_at(self, index):
        """Move the open dialog's slider to `index` by keyboard; return (angle, values by title)."""
        slider = self.dialog.get_by_role("slider")
        slider.fill(str(index - 1))
        slider.press("ArrowRight")
        titles, values = (
            self.dialog.locator(f".values {tag}").all_inner_texts() for tag in ("dt", "dd")
        )
        numbers = [float(value.replace("no value", "nan")) for value in values]
        return float(self.get_text("#cell output")[:-1]), dict(zip(titles, numbers, strict=True))

    def assert_cell_values(
        self, rows, metric, cell_index=0, angle_index=1, title="After pretraining"
    ):
        """Assert that the dialog of cell `cell_index` matches the table `rows` at `angle_index`.

        The mean of `metric` (labeled `title`) and each seed's value are compared. Return all the
        displayed values by title.
        """
        self.page.locator(".cell").nth(cell_index).tap()
        self.dialog.locator("select").select_option(metric)
        angle, displayed = self.read_values_at(angle_index)
        assert angle == sorted(set(rows.angle))[angle_index]
        by_seed = rows[rows.angle == angle].set_index("seed")[metric]
        expected = {title: by_seed.mean()} | {
            f"· seed {seed}": value for seed, value in by_seed.items() if len(by_seed) > 1
        }
        assert {key: displayed[key] for key in expected} == pytest.approx(
            expected, abs=6e-5, nan_ok=True
        )
        self.dialog.get_by_role("button", name="Close").click()
        return displayed
