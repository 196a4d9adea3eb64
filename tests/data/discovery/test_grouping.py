"""Tests of how classes and groups are inferred from directories, patterns and CSV columns."""

import numpy as np
import pytest
from PIL import Image

from dataset_layouts import (
    IMAGE_COUNT,
    make_disk_mask,
    make_image,
    save_image,
    save_table,
    write_ham_csv_dataset,
    write_inverted_masks,
)
from rotsig.api import load_images
from rotsig.errors import RotsigError
from rotsig.store.curves import read_curve
from study_harness import Workspace


def write_patient_images(directory, template, with_masks=False):
    """Write four images for each of six patients at the paths `template`, and return `directory`.

    In `template`, {parity} alternates between images, and {label} is constant for each patient.
    """
    for index in range(IMAGE_COUNT):
        path = template.format(
            index=index, patient=index // 4, parity=index % 2, label=["ill", "well"][index // 12]
        )
        save_image(directory, f"{path}.png", make_image(index))
        if with_masks:
            save_image(directory, f"{path}_mask.png", make_disk_mask(index))
    return directory


LGG_TEMPLATE = "TCGA_CS_494{patient}_19960909/TCGA_CS_494{patient}_19960909_{index}"
IDC_TEMPLATE = "1025{patient}/{parity}/1025{patient}_idx5_x{index}_y1001_class{parity}"


@pytest.mark.parametrize(
    ("template", "with_masks", "options", "class_count", "group_count"),
    [
        (LGG_TEMPLATE, True, {"folders": "groups"}, 0, 6),
        (LGG_TEMPLATE, True, {"folders": "classes"}, 6, IMAGE_COUNT),
        (IDC_TEMPLATE, False, {"folders": "groups"}, 0, 6),
        (IDC_TEMPLATE, False, {"folders": "classes", "group_pattern": r"^\d+"}, 2, 6),
        (
            "0{parity}_TISSUE/{index}_CRC-Prim-HE-0{patient}_Row_1",
            False,
            {"group_pattern": r"HE-\d+"},
            2,
            6,
        ),
        ("{label}/0000{patient}_000{index}", False, {"group_pattern": r"(.*)_\d+"}, 2, 6),
        ("patient {patient}/{index}", False, {}, 0, 6),
        ("{label}/Case-{patient}/images/{index}", True, {}, 2, 6),
        ("{label}/P{patient}/{index}", False, {"folders": "groups"}, 2, 6),
        ("P{patient}/visit{parity}/{index}", False, {"folders": "groups"}, 0, 6),
        ("n0{patient}/{index}", False, {}, 6, IMAGE_COUNT),
        ("seg_train/{label}/{index}", False, {}, 2, IMAGE_COUNT),
    ],
)
def test_directories_and_group_pattern_determine_classes_and_groups(
    template, with_masks, options, class_count, group_count, tmp_path
):
    data = load_images(write_patient_images(tmp_path, template, with_masks), **options)
    assert len(data.images) == IMAGE_COUNT
    assert data.summary.classes == class_count
    assert len(set(data.groups)) == group_count
    assert len(set(np.bincount(data.groups))) == 1


@pytest.mark.parametrize(("template", "with_masks"), [(LGG_TEMPLATE, True), (IDC_TEMPLATE, False)])
def test_directories_that_may_be_classes_or_groups_are_rejected(template, with_masks, tmp_path):
    with pytest.raises(
        RotsigError, match="6 directories .* may be classes, or patients.*--folders groups"
    ):
        load_images(write_patient_images(tmp_path, template, with_masks))


def test_prefixed_split_directories_are_not_classes(tmp_path):
    for index in range(IMAGE_COUNT):
        save_image(
            tmp_path,
            f"seg_{['train', 'test'][index % 2]}/{'ab'[index // 12]}/{index}.png",
            make_image(index),
        )
    data = load_images(tmp_path)
    assert (data.summary.classes, set(data.splits)) == (2, {0, 2})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_pattern": "slide"}, "'slide' is not found in ill/0.png"),
        ({"group_pattern": "("}, "group_pattern: .* not a regular expression"),
        ({"folders": "group"}, "Did you mean 'groups'"),
        ({"folder": "groups"}, "Did you mean 'folders'"),
        ({"columns": {"path": "id"}}, "is a folder, so 'columns' does not apply"),
        ({"foreground": [1]}, "is without masks, so 'foreground' does not apply"),
        ({"bands": [0]}, "bands: must be greater than or equal to 1"),
        ({"bands": [1, 2, 3, 1, 2]}, "at most 4"),
    ],
)
def test_invalid_or_inapplicable_setting_is_rejected(options, message, tmp_path):
    with pytest.raises(RotsigError, match=message):
        load_images(write_patient_images(tmp_path, "{label}/{index}"), **options)


def test_unused_column_with_repeated_ids_requires_a_group_setting(tmp_path):
    listing, _ = write_ham_csv_dataset(tmp_path)
    with pytest.raises(RotsigError, match="add group=lesion_id to 'columns'"):
        load_images(listing, columns={"path": "Image ID"})
    assert (
        load_images(listing, columns={"path": "image_id", "group": "none"}).summary.groups
        == IMAGE_COUNT
    )


def test_ids_without_leading_zeros_resolve_to_images_and_masks(tmp_path):
    for index in range(IMAGE_COUNT):
        save_image(tmp_path, f"images/{index:04}.png", make_image(index))
        save_image(tmp_path, f"masks/{index:04}.png", make_disk_mask(index))
    listing = save_table(
        tmp_path, "l.csv", [("image", "mask"), *((index, index) for index in range(IMAGE_COUNT))]
    )
    np.testing.assert_array_equal((data := load_images(listing)).masks, data.images[..., 0] > 130)
    save_image(tmp_path, "images/more/0003.png", make_image(99))
    with pytest.raises(RotsigError, match="line 5: '3' may be images/0003.png or images/more/0003"):
        load_images(listing)


def test_changing_group_pattern_invalidates_stored_points(tmp_path):
    workspace = Workspace.create_hog(
        tmp_path / "work", write_patient_images(tmp_path / "in", "{label}/P{patient}-{index}")
    )
    workspace.update_config(datasets={"own": {"group_pattern": "none"}})
    workspace.run_rotsig("run", "hog", "--cores", "1")
    before = read_curve(path := next(workspace.results_dir.glob("curves/hog/*.h5"))).provenance
    workspace.update_config(datasets={"own": {"group_pattern": r"P\d"}}).run_rotsig(
        "run", "hog", "--cores", "1"
    )
    after = read_curve(path).provenance
    assert (before.data.balanced, after.data.balanced) == (False, True)
    assert before.identity != after.identity
    assert after.data.summary.splits[0].test_classes == 2


def test_inspect_summarizes_the_dataset_without_training(tmp_path):
    listing, _ = write_ham_csv_dataset(tmp_path / "skin")
    workspace = Workspace(tmp_path, {})
    output = workspace.run_rotsig(
        "inspect", "--images", listing, "--columns", "path=image_id,label=dx", "group=lesion_id"
    )
    assert "3, from the column 'dx'" in output
    assert "12, from the column 'lesion_id'" in output
    assert (
        "Seed 2     trains on 18 images, and tests on 6 images from 3 groups, in 3 of 3" in output
    )
    assert "from 64 x 64 px to 32 x 32 px" in output

    write_inverted_masks(directory := tmp_path / "cells")
    assert "89% foreground" in workspace.run_rotsig("inspect", "--images", directory)
    output = workspace.run_rotsig(
        "inspect", "--images", directory, "--masks", directory, "--foreground", "0"
    )
    assert "11% foreground" in output
    contact_sheet = np.asarray(Image.open(output.splitlines()[-1].removeprefix("Contact sheet: ")))
    assert (contact_sheet == [230, 159, 0]).all(axis=2).sum() > IMAGE_COUNT * 100, (
        "each mask has an outline"
    )
    assert {path.suffix for path in tmp_path.glob("results/*/*/*")} == {".png"}
    assert "--bands needs --images" in workspace.run_expecting_error("inspect", "--bands", "1")
