"""After random edits, an incremental run gives the same outputs as a run from scratch.

Set ROTSIG_EDIT_SEEDS=20 to test 20 random sequences of edits instead of one.
"""

import os
import random
import shutil

import pytest

import rotsig
from study_harness import Workspace, write_images, write_zeros

TARGETS = ["all", "hog", "figures", "report", "tables/hog.csv", "curves/hog/own.h5", "report.html"]


def apply_random_edit(study, image_directory, tiles, rng):
    """Change the config or the images, or delete or corrupt a file; return a description."""
    patterns = ["results/*/curves/**/*.h5", "results/*/points/**/*.json*", "results/*/tables/*"]
    patterns += ["results/*/figures/*", "results/*/.made/*", "resources/prepared/*/[!.]*"]
    path = rng.choice(sorted(study.directory.glob(rng.choice(patterns))) or [None])
    edit_type = rng.choice(
        ["settings", "angles", "seeds", "datasets", "images", *["file"] * 4, "directory"]
    )
    if edit_type == "settings":
        study.update_config(
            rotation={"fill": rng.choice([0, 200])}, hog={"max_images": rng.choice([24, 30])}
        )
    elif edit_type == "angles":
        study.update_config(hog={"angles": rng.sample([10, 30, 90], rng.randint(1, 2))})
    elif edit_type == "seeds":
        study.update_config(seeds=rng.sample([0, 1], rng.randint(1, 2)))
    elif edit_type == "datasets":
        study.update_config(hog={"datasets": rng.choice([["own"], ["own", "textures"]])})
    elif edit_type == "images":
        write_images(image_directory, rng.choice([tiles, 255 - tiles[::-1]]))
    elif edit_type == "directory":
        directory = rng.choice(
            [".snakemake", "resources", "results/small/points", "results/small/curves"]
        )
        shutil.rmtree(study.directory / directory, ignore_errors=True)
        return f"deleted {directory}"
    elif path and (size := path.stat().st_size):
        edit_type, offset = rng.choice(["deleted", "truncated", "zeroed"]), rng.randrange(size)
        if edit_type == "deleted":
            path.unlink()
        elif edit_type == "truncated":
            os.truncate(path, offset)
        else:
            write_zeros(path, offset)
        return f"{edit_type} {path.name}"
    return edit_type


def read_outputs(study):
    """Return, by relative path, each output's bytes, and each curve's values and identity."""
    paths = [
        *study.results_dir.glob("tables/*"),
        *study.results_dir.glob("figures/*"),
        *study.results_dir.glob("*.html"),
    ]
    outputs = {str(path.relative_to(study.results_dir)): path.read_bytes() for path in paths}
    for path in study.results_dir.glob("curves/**/*.h5"):
        curve = rotsig.read_curve(path)
        values = [array.tolist() for array in (curve.angle, curve.seed, *curve.metrics.values())]
        outputs[str(path.relative_to(study.results_dir))] = values, curve.provenance.identity
    return outputs


@pytest.mark.parametrize("seed", range(int(os.environ.get("ROTSIG_EDIT_SEEDS", "1"))))
def test_outputs_after_random_edits_equal_those_of_a_run_from_scratch(seed, tmp_path, tiles):
    rng, image_directory = random.Random(seed), write_images(tmp_path / "images", tiles)
    study = Workspace.create_hog(tmp_path / "edited", image_directory)
    history, expected_by_state = [], {}
    study.run_rotsig("run")
    for step in range(4):
        history.append([apply_random_edit(study, image_directory, tiles, rng) for _ in range(3)])
        target = rng.choice(TARGETS)
        study.run_rotsig("run", f"results/small/{target}" if "." in target else target)
        state = repr(study.config), (image_directory / "a/000.png").read_bytes()
        if state not in expected_by_state:
            reference_study = Workspace(tmp_path / f"reference {step}", study.config)
            reference_study.directory.mkdir()
            reference_study.run_rotsig("run")
            expected_by_state[state] = read_outputs(reference_study)
        actual, expected = read_outputs(study), expected_by_state[state]
        mismatches = [name for name in actual if actual[name] != expected.get(name)]
        assert not mismatches, (history, target)
        files_by_target = {
            "all": set(expected),
            "hog": {"tables/hog.csv"},
            "report": {"report.html"},
            "figures": {"figures/hog.png"},
        }
        assert files_by_target.get(target, {target}) <= actual.keys(), (history, target)
