"""Option handling and console output of the `rotsig` and `snakemake` commands."""

import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

import rotsig
from study_harness import BIN_DIR, TINY_ENCODER, Workspace, write_images


@pytest.fixture
def empty_workspace(tmp_path):
    return Workspace(tmp_path, {})


def test_unknown_config_key_fails_snakemake_with_one_line_error(empty_workspace):
    output = empty_workspace.run_snakemake(
        "--cores", "1", "--config", "signatures={image_sise: 64}", expect_failure=True
    )
    assert output == "rotsig: signatures.image_sise: unknown key. Did you mean 'image_size'?\n"


def test_nested_config_overrides_determine_planned_shards(empty_workspace):
    override = (
        "signatures={datasets: [digits], methods: [simclr], angles: [0, 9], max_images: null}"
    )
    output = empty_workspace.run_snakemake(
        "signatures", "-n", "--config", override, "seeds=[4]", "shard_size=1"
    )
    assert output.count("rule gpu_shard:") == 2


def test_progress_excludes_experiments_outside_the_target(tmp_path, tiles):
    workspace = Workspace.create_small(tmp_path, write_images(tmp_path / "images", tiles))
    workspace.update_config(signatures={"methods": ["simclr"]}, hog={"datasets": ["own"]})
    # Shorten the interval between progress lines, so that this short run logs some.
    script = (
        "import rotsig.cli, rotsig.workflow.progress_monitor as progress_monitor; "
        "progress_monitor._MIN_LOG_INTERVAL_SECONDS = 0.1; rotsig.cli.main()"
    )
    output = workspace.run_command(
        "python", "-c", script, "run", "signatures", "--cores", "1", env=os.environ
    )
    assert set(re.findall(r"training: \d+ of (\d+) points", output)) == {"3"}
    # The first line is the results path, since stdout precedes stderr in `output`.
    assert all(line.startswith("rotsig: ") for line in output.splitlines()[1:])
    _, plan_line, forecast_line, *_ = output.splitlines()
    assert (
        plan_line
        == f"rotsig: To train: 3 points of signatures on own at 32 px, with {TINY_ENCODER}-simclr."
    )
    assert re.match(r"rotsig: That takes roughly \d+ s to \d+ \w+ on 1 core", forecast_line)


def test_tty_shows_progress_bar_then_verdict_and_report_path(hog):
    master_fd, slave_fd = pty.openpty()
    command = hog.update_config(hog={"angles": [10]}).prepare_command("rotsig", "run")
    environment, output_bytes = os.environ | {"TERM": "xterm", "COLUMNS": "200"}, b""
    with subprocess.Popen(
        command, cwd=hog.directory, stdout=slave_fd, stderr=slave_fd, env=environment
    ):
        os.close(slave_fd)
        with suppress(OSError):  # Reading a pty raises EIO once its other end is closed.
            while chunk := os.read(master_fd, 4096):
                output_bytes += chunk
    os.close(master_fd)
    output = output_bytes.decode()
    assert len(re.findall(r"━.* Now training: 0 of 1 points", output.replace("\r", "\n"))) > 1
    assert "rotsig: Now" not in output
    verdict, _, report_path = output.rpartition("\r\n\r\n")
    assert verdict.endswith("50%.")
    assert report_path.strip() == str(hog.results_dir / "report.html")


def test_status_without_options_lists_existing_studies(hog):
    output = subprocess.check_output([BIN_DIR / "rotsig", "status"], cwd=hog.directory, text=True)
    assert re.fullmatch(r"results/small  [\d :-]+  report made; 1 curve of hog\n", output)


def test_missing_image_directory_is_reported_before_any_job(empty_workspace):
    assert "no such/directory does not exist" in empty_workspace.run_rotsig(
        "run", "--images", "no such/directory", expect_failure=True
    )
    assert not (empty_workspace.directory / "results").exists()


def test_configured_name_and_config_option_override_images_option(tmp_path, tiles):
    workspace = Workspace.create_small(tmp_path, "unused")
    write_images(tmp_path / "scans/images", tiles)
    output = workspace.run_rotsig(
        "status", "--images", "scans/images", "--config", "signatures.angles=[5]"
    )
    assert output.startswith("signatures/scans/")
    assert "results/small: 0 of 2 points" in output


def test_image_directory_can_be_the_working_directory(tmp_path, tiles):
    workspace = Workspace.create_small(write_images(tmp_path / "my photos é", tiles), "unused")
    workspace.update_config(name="default", signatures={"methods": ["simclr"]})
    assert "my_photos_é/report.html\n" in workspace.run_rotsig("run", "--images", ".")
    assert "3 of 3 points" in workspace.run_rotsig("status", "--images", ".")
    (curve_path,) = workspace.directory.glob("results/my_photos_é/curves/**/*.h5")
    assert rotsig.read_curve(curve_path).provenance.data.available == len(tiles)
