"""Layout, resolution and style of the figures, plotted from synthetic curves."""

import pytest
from PIL import Image

import rotsig
from report_harness import generate_workspace

SINGLE_METHOD = {"methods": ["simclr"]}


def test_single_column_figure_contains_its_legend_and_one_band_per_line(tmp_path):
    signature_settings = SINGLE_METHOD | {"angles": {"start": 40, "stop": 51, "step": 1}}
    figure = rotsig.load(
        generate_workspace(tmp_path, 1, 1, signatures=signature_settings)[0].results_dir
    ).plot("controls")
    (axes,), (legend,) = figure.axes, figure.legends
    legend_extent = legend.get_window_extent()
    assert all(figure.bbox.contains(*corner) for corner in legend_extent.get_points())
    assert legend_extent.y0 > axes.get_tightbbox().y1
    assert len(axes.collections) == len(axes.lines) == len(legend.texts) == 5
    assert axes.get_xlim() == pytest.approx((40, 50), abs=0.3)
    assert {text.get_text() for text in figure.texts} == {
        "Pair accuracy",
        "Rotation angle (degrees)",
    }


def test_figures_are_300_dpi_with_truetype_fonts_and_apply_the_style_file(tmp_path):
    workspace, _ = generate_workspace(tmp_path, 1, 1, signatures=SINGLE_METHOD | {"controls": []})
    (style_path := tmp_path / "my.mplstyle").write_text("figure.facecolor: red")
    png = workspace.results_dir / "figures/signatures.png"
    workspace.update_config(figure_style="my.mplstyle").run_rotsig("run", "figures")
    assert Image.open(png).info["dpi"] == pytest.approx((300, 300), abs=0.01)
    assert Image.open(png).getpixel((0, 0))[:3] == (255, 0, 0)
    pdf = png.with_suffix(".pdf").read_bytes()
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    assert len(list(workspace.results_dir.glob("figures/signatures_*.pdf"))) == 5
    style_path.write_text("figure.facecolor: blue")
    workspace.run_rotsig("run", png.relative_to(tmp_path))
    assert Image.open(png).getpixel((0, 0))[:3] == (0, 0, 255)
