"""The report of synthetic curves, opened in a browser and compared with the study's tables."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from report_harness import XSS_PAYLOAD, edit_curve, generate_workspace
from rotsig.config.loading import WORKFLOW_DIR
from rotsig.controls import CONTROLS
from rotsig.results.outputs import write_all_outputs
from study_harness import DRAFT_STYLE, read_report_text
from warm import server

pytestmark = pytest.mark.slow

SINGLE_METHOD = {"methods": ["simclr"], "controls": []}


@pytest.fixture(scope="module")
def results_dir(tmp_path_factory):
    """The results directory of a study whose report Snakemake built without importing torch.

    The first curve has a probe at chance and a gap whose reason is an XSS payload. In the second,
    pretraining degraded matching.
    """
    workspace, paths = generate_workspace(tmp_path_factory.mktemp("report"))
    with edit_curve(paths[0], gaps=((1, 45.0, "main", XSS_PAYLOAD),)) as curve:
        curve["accuracy"][1, 3], curve["probe_train_accuracy"][0, 0] = np.nan, 0.5
    with edit_curve(paths[1]) as curve:
        curve["match_auc"][:] = 0.5
        curve.series["loss_by_step"] = np.tile(np.float32([3, 2, 1.5]), (3, 24, 1))
    workspace.run_snakemake("report", "--cores", "2", env=server.get_environment(blocks_torch=True))
    return workspace.results_dir


def test_summary_shows_protocol_health_and_findings_in_order_above_the_curves(
    results_dir, open_report
):
    report = open_report(results_dir)
    summary_text = report.get_text("#findings")
    expected_phrases = [
        "An encoder, which is",
        "Not matching",
        "Pretraining left the encoder worse in 1 curve.",
    ]
    expected_phrases += [
        "The pair classifier did not learn in 1 curve.",
        "1 training gave no number.",
    ]
    expected_phrases += [
        "Yes. In 16 of 16 curves",
        "every 90° in 16 curves",
        "for the ImageNet encoder",
        "Scale. 4 data sets",
    ]
    assert (
        sorted(
            (phrase for phrase in expected_phrases if phrase in summary_text),
            key=summary_text.index,
        )
        == expected_phrases
    )
    accuracy = report.read_table("signatures").query("angle > 0").accuracy.mean()
    assert f"Pair accuracy, where chance is 50%, averages {accuracy:.0%}" in summary_text
    assert report.page.locator(".cell svg").first.bounding_box()["y"] < 700
    assert report.page.locator(".name b:visible").count() == 16
    assert not re.search(r"\bnan\b|[Ww]ithout pretraining", read_report_text(results_dir))
    assert report.page.get_by_text(XSS_PAYLOAD).count() == 1


@pytest.mark.parametrize("width", [1366, 390])
def test_dialog_values_and_baselines_match_the_table(results_dir, open_report, width):
    report = open_report(results_dir, width)
    rows = report.read_table("signatures").query(
        "dataset == 'set 0' and encoder == 'convnext_tiny'"
    )
    for metric in ("accuracy", "class_accuracy"):
        displayed = report.assert_cell_values(
            rows[rows.method == "moco_v2"], metric, cell_index=3, angle_index=3
        )
        baseline = rows.query("method == 'moco_v2' and angle == 45")[f"{metric}_start"].mean()
        assert displayed["The ImageNet encoder"] == pytest.approx(baseline, abs=6e-5)
    report.page.locator(".cell").nth(2).press("Enter")
    assert report.get_text("#cell h3") == "set 0 / ConvNeXt-T SimCLR"
    assert "Strongest period 90°, amplitude" in report.get_text("#cell")
    assert report.page.evaluate("document.querySelector('.losses').data.at(-1).y") == [3, 2, 1.5]


def test_hover_shows_the_mean_and_controls_have_the_same_colors_as_in_figures(
    results_dir, open_report
):
    report = open_report(results_dir)
    report.page.locator(".explorer select").select_option("retrieval")
    report.page.locator(".plot").first.hover()
    angle, value = map(float, report.get_text(".cell output").split("°: "))
    rows = report.read_table("signatures").head(72)
    assert value == pytest.approx(rows.retrieval[rows.angle == angle].mean(), abs=6e-5)
    report.page.locator(".explorer select").select_option("accuracy")
    report.page.get_by_label("with the controls").check()
    traces = report.page.evaluate(
        "document.querySelector('.plot').data.filter(trace => trace.line)"
    )
    colors = {trace["name"]: trace["line"]["color"] for trace in traces}
    figure_colors = {
        f"#{r:02x}{g:02x}{b:02x}"
        for _, (r, g, b, _) in Image.open(results_dir / "figures/controls.png").getcolors(10**6)
    }
    for control in list(CONTROLS.values())[1:]:
        assert colors[control.title] == control.color
        assert control.color in figure_colors


def test_narrow_viewport_has_no_occlusion_or_overflow_and_images_enlarge(results_dir, open_report):
    page = open_report(results_dir, 390).page
    page.locator(".cell").first.focus()
    for _ in range(15):
        page.keyboard.press("Tab")
        box = page.locator(":focus").bounding_box()
        center = [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]
        assert page.evaluate(
            "([x, y]) => document.elementFromPoint(x, y).closest('.cell') === "
            "document.activeElement",
            center,
        )
    page.evaluate("document.querySelectorAll('details').forEach(element => element.open = true)")
    assert page.evaluate(
        "[...document.querySelectorAll('.table')]"
        ".every(table => table.scrollWidth <= table.clientWidth)"
    )
    page.locator(".report-image button").first.click()
    assert page.locator("#image-dialog img").bounding_box()["width"] > 800


def test_links_cover_every_section_and_output_file(results_dir, open_report):
    report = open_report(results_dir)
    links = report.page.eval_on_selector_all(
        "a", "anchors => anchors.map(a => a.getAttribute('href'))"
    )
    files = {str(path.relative_to(results_dir)) for path in results_dir.glob("[tf]*/*")}
    assert {link for link in links if link[0] != "#"} == files
    assert all(report.page.locator(link).count() == 1 for link in links if link[0] == "#")
    assert "We measured how pretraining responds" in report.get_text("blockquote")
    assert "SimCLR (AdamW, " in report.get_text("blockquote")


def test_single_seed_report_omits_significance_claims_and_fingerprints(tmp_path, open_report):
    workspace, _ = generate_workspace(tmp_path, 1, 1, seed_count=1, signatures=SINGLE_METHOD)
    report = open_report(write_all_outputs(workspace.results_dir, DRAFT_STYLE))
    report.assert_cell_values(report.read_table("signatures"), "accuracy")
    assert "Does the angle matter? One seed cannot tell" in report.get_text()
    assert not re.search("Fingerprints|★|Yes, beyond", report.get_text())


def test_axis_limits_fit_a_partial_angle_range(tmp_path, open_report):
    signature_settings = SINGLE_METHOD | {"angles": {"start": 40, "stop": 51, "step": 1}}
    report = open_report(
        write_all_outputs(
            generate_workspace(tmp_path, 1, 1, signatures=signature_settings)[0].results_dir,
            DRAFT_STYLE,
        )
    )
    report.assert_cell_values(report.read_table("signatures"), "accuracy", angle_index=10)
    assert report.page.evaluate(
        "document.querySelector('.plot').layout.xaxis.range"
    ) == pytest.approx([40, 50], abs=0.5)


def test_external_file_with_3600_angles_is_not_downsampled(tmp_path, open_report, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("external.npy", np.random.default_rng(0).uniform(0.6, 0.9, (2, 3, 3600)))
    report = open_report(tmp_path / write_all_outputs("external.npy", DRAFT_STYLE))
    report.assert_cell_values(
        report.read_table("signatures").tail(3600), "accuracy", cell_index=5, angle_index=1237
    )


def test_long_non_latin_and_markup_names_are_rendered_as_text(tmp_path, open_report, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["छाती का एक्स-रे 胸部", XSS_PAYLOAD, "=1+1 $x^$", "long" * 40]
    index = pd.MultiIndex.from_product(
        [names, names[:3], ["<b>m</b>"], [30, 60]], names=["dataset", "encoder", "method", "angle"]
    )
    pd.Series(np.linspace(0.5, 1, len(index)), index, name="accuracy").to_csv("names.csv")
    # The default style, so that the PDFs embed these names as TrueType.
    report = open_report(tmp_path / write_all_outputs("names.csv", None), 390)
    assert [
        text.rsplit(" values", 1)[0].strip()
        for text in report.page.locator(".row h3").all_text_contents()
    ] == names
    report.assert_cell_values(report.read_table("signatures")[8:10], "accuracy", cell_index=4)
    assert (
        report.page.locator("#cell h3").text_content() == f"{XSS_PAYLOAD} / {XSS_PAYLOAD} <b>m</b>"
    )
    assert not re.search(
        r"(^|,)=", (report.results_dir / "tables/signatures.csv").read_text(), re.M
    )


def test_hog_verdicts_match_the_shortcut_table(tmp_path, open_report):
    experiment_settings = {"datasets": ["set 0", "set 1", "set 2"], "angles": {"step": 15}}
    workspace, paths = generate_workspace(
        tmp_path,
        3,
        signatures={"datasets": []},
        segmentation=experiment_settings,
        hog=experiment_settings,
    )
    for path, harmonic in zip(paths[4:], [3, 0], strict=True):
        with edit_curve(path) as curve:
            curve["dice"][:] = 0.9 + 0.05 * np.cos(np.radians(harmonic * curve.angle))
            curve["dice"][:] += np.random.default_rng(0).normal(0, 0.002, (3, 24))
    report = open_report(write_all_outputs(workspace.results_dir, DRAFT_STYLE))
    verdicts = report.read_table("shortcut").query("readout == 'dice'").verdict
    assert verdicts.tolist() == ["explains", "does not explain", "cannot tell"]
    for verdict, name in zip(verdicts, experiment_settings["datasets"], strict=True):
        assert re.search(
            rf"{verdict.capitalize()}, as [^:]*: [^.]*{name} / ResNet-18 \(U-Net", report.get_text()
        )
    report.assert_cell_values(
        report.read_table("segmentation").tail(72), "saliency_dice", cell_index=2
    )
    report.assert_cell_values(
        report.read_table("hog").head(72), "accuracy", cell_index=3, title="HoG-SVM"
    )


def test_pretexts_are_ranked_separately_for_each_dataset(tmp_path, open_report):
    for path in WORKFLOW_DIR.glob("tests/releases/0.2.0/demo/curves/pretexts/*/*.h5"):
        for name in ("a", "b", "c"):
            with edit_curve(
                path, tmp_path / "curves/pretexts" / name / path.name, dataset=name
            ) as curve:
                for metric in ("accuracy_256", "pretext_score", "variance_1_256"):
                    curve.metrics.get(metric, np.ones(1))[:] *= (
                        1 - hash((ord(name), len(path.name), len(metric))) % 17 / 100
                    )
    report = open_report(write_all_outputs(tmp_path, DRAFT_STYLE))
    for name, rows in (
        report.read_table("pretexts_ranking").query("features == 256").groupby("dataset")
    ):
        ranking_text = re.search(
            rf" {name}: ((?:[A-Za-z ]+ [\d.]+ ± [\d.]+[,.] )+)", report.get_text()
        )[1]
        assert re.findall(r"([\d.]+) ±", ranking_text) == [
            f"{value:.2f}" for value in rows.accuracy
        ]
    assert report.page.locator(".report-image:visible").count() == 3


def test_user_images_are_visible_only_if_their_directory_exists(tmp_path, open_report):
    shutil.copytree(
        WORKFLOW_DIR / "tests/releases/0.2.0/demo/curves/segmentation",
        tmp_path / "curves/segmentation",
    )
    assert (
        open_report(write_all_outputs(tmp_path, DRAFT_STYLE))
        .page.locator(".report-image:visible")
        .count()
        == 1
    )
    shutil.rmtree(tmp_path / "pictures")
    report = open_report(tmp_path)
    assert report.page.locator(".report-image:visible").count() == 0
    assert "ERR_FILE_NOT_FOUND" in report.errors.pop()
