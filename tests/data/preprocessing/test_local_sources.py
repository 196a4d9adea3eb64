"""Labels, groups, splits and masks read from a user's directories, CSV listings and arrays."""

import csv

import numpy as np
import pytest
from PIL import Image

import rotsig
from image_savers import COLOR_SAVERS, COLOR_TILES, GRAY_TILES, save_images
from rotsig.errors import RotsigError
from study_harness import Workspace, assert_same_points


def test_mixed_formats_and_system_files_give_identical_curve(finished_study, tiles, tmp_path):
    directory, savers = tmp_path / "mes données (2)", list(COLOR_SAVERS.values())
    for index, pixels in enumerate(tiles):
        extension = [".PNG", ".jpg", ".Tif", ".dat", ""][index % 5]
        path = directory / ("été" if index < 20 else "über all") / f"{index:03}{extension}"
        path.parent.mkdir(parents=True, exist_ok=True)
        savers[index % len(savers)](pixels, path)
    for system_file in [
        "__MACOSX/été/._0.png",
        "été/.ipynb_checkpoints/0.png",
        "été/._1.png",
        "Thumbs.db",
    ]:
        (directory / system_file).parent.mkdir(parents=True, exist_ok=True)
        (directory / system_file).write_bytes(b"\0")
    (directory / "notes.txt").write_text("hello")
    workspace = Workspace.create_small(tmp_path / "work", directory).update_config(
        signatures={"methods": ["simclr"]}
    )
    assert "Left out: files that are not images (1)." in workspace.run_rotsig("run", "signatures")
    assert_same_points(workspace.read_curve(), finished_study.read_curve())


def test_class_directories_under_splits_give_labels_and_splits(load_dataset, tmp_path):
    for start, subdirectory in enumerate(
        ["Test/cat", "Test/train", "train/cat", "valid/train/images"]
    ):
        save_images(tmp_path / subdirectory, COLOR_TILES[start::4])
    dataset = load_dataset(tmp_path)
    assert dataset.labels.tolist() == np.repeat([0, 1, 0, 1], 6).tolist()
    assert dataset.splits.tolist() == np.repeat([2, 2, 0, 1], 6).tolist()


@pytest.mark.parametrize(
    ("image_template", "mask_template"),
    [
        ("images/{}.png", "masks/{}.png"),
        ("{}.png", "{}_mask.png"),
        ("img/image_{}.png", "mask/mask_{}.png"),
    ],
)
def test_masks_in_image_directory_are_paired_by_id_not_indexed_as_images(
    image_template, mask_template, load_dataset, tmp_path
):
    save_images(
        tmp_path,
        [np.full((32, 32), 10 * (i + 1), np.uint8) for i in range(24)],
        name_template=image_template,
    )
    save_images(
        tmp_path,
        [(np.indices((32, 32))[0] <= i).astype(np.uint8) for i in range(24)],
        name_template=mask_template,
    )
    dataset = load_dataset(tmp_path)
    assert (dataset.labels == -1).all()
    assert (dataset.masks[:, :, 0].sum(axis=1) * 10).tolist() == dataset.images[:, 0, 0, 0].tolist()


def test_class_directory_named_mask_is_a_class(load_dataset, tmp_path):
    save_images(tmp_path / "mask", COLOR_TILES[:12])
    dataset = load_dataset(save_images(tmp_path / "no_mask", COLOR_TILES[12:]).parent)
    assert (dataset.masks, len(dataset.images)) == (None, 24)


def write_listing(path, rows, encoding="utf-8", preamble="", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        file.write(preamble)
        csv.writer(file, **dialect).writerows(rows)
    return path


HEADER = ["path", "label", "group"]
ROWS = [[f"é {i:02}/x.png", ["cat", "dog, old"][i % 2], str(i // 3)] for i in range(24)]


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ([HEADER, *ROWS], {}),
        ([HEADER, *([path.replace("é", "e\u0301"), *fields] for path, *fields in ROWS)], {}),
        (
            [
                HEADER,
                *([path, label, "1,000" if group == "0" else group] for path, label, group in ROWS),
            ],
            {},
        ),
        ([HEADER, *ROWS], {"encoding": "utf-8-sig", "delimiter": ";"}),
        ([HEADER, *ROWS], {"delimiter": "\t", "preamble": "My scans\n\n"}),
        ([HEADER, *ROWS[::-1]], {"quoting": csv.QUOTE_ALL, "preamble": "sep=,\n"}),
        (
            [
                ["", "File Name ", "Class", "Patient ID", ""],
                *(["", *row, ""] for row in ROWS),
                [""] * 5,
            ],
            {},
        ),
        (
            [
                ["group", "path", "label"],
                *(
                    [f"{group}.0", path.replace("/", "\\"), label.upper()]
                    for path, label, group in ROWS
                ),
            ],
            {},
        ),
    ],
)
def test_spreadsheet_csv_dialects_give_identical_dataset(rows, options, load_dataset, tmp_path):
    expected = load_dataset(save_images(tmp_path, COLOR_TILES, name_template="é {:02}/x.png"))
    dataset = load_dataset(write_listing(tmp_path / "list.csv", rows, **options))
    np.testing.assert_array_equal(dataset.images, expected.images)
    assert dataset.labels.tolist() == [0, 1] * 12
    assert dataset.groups.tolist() == [i // 3 for i in range(24)]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, {}, "no column named path"),
        ([HEADER, *ROWS], {"encoding": "cp1252"}, "Save it as 'CSV UTF-8'"),
        ([HEADER, *ROWS, ["gone.png", "cat", "1"]], {}, "line 26: .* no file 'gone.png'"),
        ([HEADER, *ROWS, ROWS[0]], {}, "line 26: .* also on line 2"),
        ([HEADER, ROWS[0][:2], *ROWS[1:]], {}, "line 2: no group"),
        ([["path", "patient", "case"], *ROWS], {}, "patient, case all mean group"),
    ],
)
def test_invalid_listing_error_names_the_cause(rows, options, message, load_dataset, tmp_path):
    save_images(tmp_path, COLOR_TILES, name_template="é {:02}/x.png")
    with pytest.raises(RotsigError, match=message):
        load_dataset(write_listing(tmp_path / "list.csv", rows, **options))


def test_npz_file_gives_labels_and_splits(load_dataset, tmp_path):
    labels = np.arange(24)[:, None] % 3
    arrays = {
        "x_train": GRAY_TILES[:18],
        "y_train": labels[:18],
        "test_images": GRAY_TILES[18:],
        "test_labels": labels[18:],
    }
    np.savez_compressed(tmp_path / "x.npz", **arrays)
    dataset = load_dataset(tmp_path / "x.npz")
    assert np.bincount(dataset.labels).tolist() == [8, 8, 8]
    assert np.bincount(dataset.splits).tolist() == [18, 0, 6]


@pytest.mark.parametrize(
    ("labels", "expected_unlabeled_count"), [([-1, 0, 1], 8), ([np.nan, 3, 4], 8), ([-1, 1, 1], 0)]
)
def test_missing_array_labels_are_unlabeled(
    labels, expected_unlabeled_count, load_dataset, tmp_path
):
    np.savez(tmp_path / "x.npz", images=GRAY_TILES, labels=labels * 8)
    assert (load_dataset(tmp_path / "x.npz").labels == -1).sum() == expected_unlabeled_count


def test_label_spelling_variants_are_one_class(tmp_path):
    spellings = ["Ödem", "O\u0308dem", "ödem.", " ÖDEM", "C++", "C"] * 4
    for index in range(len(spellings)):
        Image.new("L", (8, 8), index).save(tmp_path / f"{index}.png")
    rows = "".join(f"{index}.png,{label}\n" for index, label in enumerate(spellings))
    (listing := tmp_path / "list.csv").write_text("path,label\n" + rows, encoding="utf-8")
    assert sorted(np.bincount(rotsig.load_images(listing).labels)) == [4, 4, 16]
