"""User-supplied configs, names and paths are used verbatim or rejected with a one-line error."""

import subprocess

import pytest

import rotsig
from rotsig.config.loading import WORKFLOW_DIR
from study_harness import BIN_DIR, TINY_ENCODER, Workspace, read_report_text, write_images
from warm import server

HOG_ONLY_CONFIG = "seeds: [0]\nsignatures: {datasets: []}\nsegmentation: {datasets: []}\n"


def run_with_config(directory, config_text, *command):
    """Run `command` in `directory` with `config_text` as its config file, and return the output.

    A `command` that does not start with "rotsig" is a list of arguments for Snakemake.
    """
    (directory / "user.yaml").write_text(config_text)
    program = ["snakemake", "-s", WORKFLOW_DIR / "Snakefile"] if command[0] != "rotsig" else []
    program, *arguments = [*program, *command, "--configfile", "user.yaml"]
    process = subprocess.run(
        [BIN_DIR / program, *arguments],
        cwd=directory,
        capture_output=True,
        text=True,
        env=server.get_environment(),
    )
    return process.stdout + process.stderr


def test_snakemake_applies_no_implicit_yaml_typing(tmp_path, tiles):
    write_images(tmp_path / "a", tiles)
    config_text = "name: 1.10\ndatasets: {2024: a, old: b}\ndata_dir: 'my {data}'\n"
    config_text += "hog: {datasets: [2024], angles: [000, 015, 030, 045], image_size: 32}"
    run_with_config(
        tmp_path, HOG_ONLY_CONFIG + config_text, "results/1.10/curves/hog/2024.h5", "-c1"
    )
    curve = rotsig.read_curve(tmp_path / "results/1.10/curves/hog/2024.h5")
    assert curve.angle.tolist() == [0, 15, 30, 45]
    assert (tmp_path / "my {data}/prepared").is_dir()
    assert "results/2.50/" in run_with_config(
        tmp_path, HOG_ONLY_CONFIG + config_text, "-n", "--config", "name=2.50"
    )


@pytest.mark.parametrize("command", [["rotsig", "run"], ["-c1"]])
def test_duplicate_key_is_rejected(tmp_path, command):
    output = run_with_config(tmp_path, HOG_ONLY_CONFIG + "signatures: {angles: [1]}", *command)
    assert output.endswith("duplicate key 'signatures' on lines 2 and 4. Merge them.\n")


@pytest.mark.parametrize("name", ["2024-13-45", "no", "हिन्दी चित्र", "ภาพที่หนึ่ง"])
def test_study_name_is_used_verbatim(tmp_path, name):
    assert f"results/{name}: 0 of" in run_with_config(tmp_path, f"name: {name}", "rotsig", "status")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--config", "data_dir=my.yaml"], "my.yaml is a file. Specify a directory."),
        (["--images", "~nobody-at-all/a"], "--images: ~nobody-at-all/a does not exist."),
        (["--config", "datasets.x=~nobody-at-all/a", "hog.datasets=[x]"], "a does not exist"),
        (["--config", "signatures.pretrain.epochs=1000000000"], "less than or equal to 10000"),
    ],
)
def test_invalid_path_or_size_is_rejected_with_a_one_line_error(
    tmp_path, arguments, expected_message
):
    assert expected_message in Workspace(tmp_path, {}).run_expecting_error("run", *arguments)


@pytest.fixture
def workspace(tmp_path):
    """A one-point study with the default name, so that `--images` determines its name."""
    return Workspace.create_small(tmp_path, "unused").update_config(
        name="default", signatures={"methods": ["simclr"], "angles": [45]}
    )


def test_image_directories_with_the_same_name_get_separate_studies(workspace, tiles):
    write_images(workspace.directory / "B/बिल्लियाँ", tiles)
    write_images(workspace.directory / "A/बिल्लियाँ", 255 - tiles[:30])
    for parent in "BA":
        workspace.run_rotsig("run", "signatures", "--images", f"{parent}/बिल्लियाँ")
    curves = {
        path.parts[-5]: rotsig.read_curve(path)
        for path in workspace.directory.glob("results/*/curves/*/*/*.h5")
    }
    image_counts = {name: curve.provenance.data.images for name, curve in curves.items()}
    assert image_counts == {"बिल्लियाँ": 40, "A_बिल्लियाँ": 30}
    assert "AA/बिल्लियाँ does not exist" in workspace.run_expecting_error(
        "run", "--images", "AA/बिल्लियाँ"
    )
    (workspace.directory / "results/बिल्लियाँ").rename(workspace.directory / "backup")
    assert "results/A_बिल्लियाँ: 1 of 1" in workspace.run_rotsig("status", "--images", "A/बिल्लियाँ")
    (workspace.directory / "backup").rename(workspace.directory / "results/बिल्लियाँ")
    (workspace.directory / "B").rename(workspace.directory / "moved")
    assert "results/बिल्लियाँ:" in workspace.run_rotsig("status", "--images", "moved/बिल्लियाँ")


@pytest.mark.parametrize(
    ("study_name", "image_count", "expected_name"),
    [("small", 40, "new_small"), ("own", 30, "new_own"), ("own", 40, "own")],
)
def test_images_option_does_not_reuse_a_study_of_different_images(
    hog, tiles, study_name, image_count, expected_name
):
    hog.results_dir.rename(hog.results_dir.with_name(study_name))
    write_images(hog.directory / "new" / study_name, tiles[:image_count])
    assert f"results/{expected_name}: " in hog.update_config(name="default").run_rotsig(
        "status", "--images", f"new/{study_name}"
    )


def test_scan_excludes_outputs_inside_the_image_directory(workspace, tiles):
    nested_workspace = Workspace(
        write_images(workspace.directory / "cats", tiles), workspace.config
    )
    nested_workspace.run_rotsig("run", "signatures", "--images", ".")
    workspace.run_rotsig("run", "signatures", "--images", "cats")
    summary = rotsig.read_curve(
        workspace.directory / f"results/cats/curves/signatures/cats/{TINY_ENCODER}-simclr.h5"
    ).provenance.data
    assert (summary.available, summary.classes) == (40, 2)


def test_missing_masks_path_is_rejected_despite_a_stored_curve(hog):
    hog.update_config(datasets={"own": {"masks": "maks"}})
    assert "datasets.own.masks: " in hog.run_expecting_error("run")


def test_stored_curves_with_missing_images_are_reported_as_trusted(hog, finished_hog):
    notice = "The images of own are not here, so their stored curves are trusted"
    assert notice in hog.update_config(datasets={"own": {"images": "not/here"}}).run_rotsig("run")
    assert notice in read_report_text(hog.results_dir)
    assert notice not in read_report_text(finished_hog.results_dir)
