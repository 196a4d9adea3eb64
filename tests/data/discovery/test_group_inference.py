"""Groups and declared splits that follow from names, columns, arrays and DICOM headers."""

import hashlib
import re

import numpy as np
import pydicom
import pytest

from dataset_layouts import prepare_path, save_image, save_table
from public_layouts import generate_pixels
from rotsig import RotsigError, load_images

CLASS_NAMES = ("cat", "dog", "fox")


def hash_text(text, length=32):
    return hashlib.sha256(str(text).encode()).hexdigest()[:length]


def format_paths(template, group_count=12, group_size=4):
    """Return a path for each image. {label} is constant in a group, and {mixed} alternates."""
    return [
        template.format(
            index=(index := group * group_size + member),
            group=group,
            member=member,
            label=CLASS_NAMES[group % 3],
            mixed=CLASS_NAMES[index % 3],
            hash=hash_text(index, 10),
            group_hash=hash_text(f"group {group}", 8),
            word="".join(chr(97 + int(digit, 16)) for digit in hash_text(group, 6)),
            split="train" if group < 9 else "test",
        )
        for group in range(group_count)
        for member in range(group_size)
    ]


def write_images(directory, paths):
    for index, path in enumerate(paths):
        save_image(directory, path, generate_pixels(index))
    return directory


def write_listing(directory, **columns):
    """Write 40 images, and a listing whose other `columns` are functions of the row index."""
    write_images(directory, [f"{index:02}.jpg" for index in range(40)])
    rows = [(f"{i:02}.jpg", *(get(i) for get in columns.values())) for i in range(40)]
    return save_table(directory, "scans.csv", [("path", *columns), *rows])


def write_dicom(directory, paths, get_tags):
    for index, path in enumerate(paths):
        dataset = pydicom.Dataset()
        dataset.set_pixel_data(generate_pixels(index)[..., 0] * np.uint16(15), "MONOCHROME2", 16)
        dataset.SOPClassUID, dataset.Modality = pydicom.uid.SecondaryCaptureImageStorage, "MR"
        dataset.update(get_tags(index))
        dataset.save_as(prepare_path(directory, path), enforce_file_format=True)
    return directory


def count_classes_and_groups(dataset):
    return dataset.summary.classes, dataset.summary.groups


def get_proposed_pattern(images):
    with pytest.raises(RotsigError, match="group_pattern") as error:
        load_images(images)
    return re.search("--group-pattern '(.*?)'", str(error.value))[1]


@pytest.mark.parametrize(
    "template",
    [
        "{label}/P{group:03}/{member}.jpg",
        "{label}/video{group}_frame{member:04}.jpg",
        "{label}/vid{group}frame{member}.jpg",
        "{label}/clip_{group}/{member}.jpg",
        "{label}/frame{member:04}_video{group}.jpg",
        "{label}/tile_{index}_slide_{group_hash}.jpg",
        "{label}/video{group}_part{member}/{index}.jpg",
        "{label}/case_{member}_patient_{group:02}.jpg",
        "{mixed}/{hash}_Patient-{group}.jpg",
        "{mixed}/subject_{group_hash}_{member}.jpg",
        "{label}/case{group}_day{member}/{index}.jpg",
        "train/{label}/IMG_{group:04}_jpg.rf.{hash}.jpg",
    ],
)
def test_certain_id_groups_the_images(template, tmp_path):
    write_images(tmp_path, format_paths(template))
    assert count_classes_and_groups(load_images(tmp_path)) == (3, 12)
    assert count_classes_and_groups(load_images(tmp_path, group_pattern="none")) == (3, 48)


@pytest.mark.parametrize(
    "template",
    [
        "{mixed}/{hash}_HE-{group:02}_Row_{index}_Col_1.png",
        "{mixed}/{index}_{group_hash}.png",
        "{mixed}/{group_hash}_x{member}_y0.png",
        "{label}/s{group:02}e{member:02}.png",
        "{label}/aug_{member}_IMG_{group:04}.png",
        "{label}/{member}0X_{group_hash}.png",
        "{label}/patch_{index}_of_image_{group}.png",
        "{label}/cam1_{word}_{member}.png",
        "{label}/{group_hash}_{member}/image.png",
        "{mixed}/{group_hash}/{index}.png",
        "{label}/{word}_{member}.png",
        "{label}/{word}/{member}.png",
        "{label}/A{group}/{member}.png",
        "{label}/A{group}_video{member}_{index}.png",
        "{label}/20240101_120000_A{group}_{member}.png",
        "{split}/{label}/1{group:03} ({member}).png",
    ],
)
def test_uncertain_id_stops_with_a_pattern_that_groups_the_images(template, tmp_path):
    pattern = get_proposed_pattern(write_images(tmp_path, format_paths(template)))
    assert count_classes_and_groups(load_images(tmp_path, group_pattern=pattern)) == (3, 12)
    assert load_images(tmp_path, group_pattern="none").summary.groups == 48


@pytest.mark.parametrize(
    "template", ["{label}/{word}/{member}.png", "{mixed}/7{group}/{index}.png"]
)
def test_folders_groups_selects_the_level_that_the_message_names(template, tmp_path):
    dataset = load_images(write_images(tmp_path, format_paths(template)), folders="groups")
    assert count_classes_and_groups(dataset) == (3, 12)


def test_two_ids_in_each_class_are_detected(tmp_path):
    write_images(tmp_path, format_paths("{label}/{group_hash}_{member}.png", 6, 8))
    assert load_images(tmp_path, group_pattern=get_proposed_pattern(tmp_path)).summary.groups == 6


@pytest.mark.parametrize("template", ["p5{group}/{index}.png", "lesion_{group}/{index}.png"])
def test_few_classes_that_are_named_like_ids_stay_classes(template, tmp_path):
    dataset = load_images(write_images(tmp_path, format_paths(template, 3, 16)))
    assert count_classes_and_groups(dataset) == (3, 48)


def test_proposed_pattern_leaves_other_names_ungrouped(tmp_path):
    paths = [*format_paths("{label}/{group_hash}_{member}.png"), "cat/best.png", "dog/best one.png"]
    pattern = get_proposed_pattern(write_images(tmp_path, paths))
    assert load_images(tmp_path, group_pattern=pattern).summary.groups == 14


@pytest.mark.parametrize(
    "template",
    [
        "{label}/{label}_{index}.png",
        "{mixed}/{hash}.png",
        "{word}/image_{member:05}.png",
        "{word}/{word}_{member:05}.png",
        "{mixed}/{index}_frame{member}.png",
        "{label}/tile_x{group}_y{member}.png",
        "{label}/slide1_row{group}_col{member}.png",
        "{label}/patient{index}.png",
        "{label}/IMG_202401{group:02}_1200{member:02}.png",
        "{label}/character{group:02}/{group:04}_{member:02}.png",
        "class{group}_{member}.png",
        "{word}_{member}.png",
    ],
)
def test_names_without_groups_load_ungrouped(template, tmp_path):
    dataset = load_images(write_images(tmp_path, format_paths(template)))
    assert dict(dataset.summary.format_rows())["Groups"] == "none; each image is split on its own"


@pytest.mark.parametrize("template", ["{label}/{hash}.jpg", "{label}/{group}_rot{member}.jpg"])
def test_turned_copies_are_grouped_without_a_question(template, tmp_path):
    for index, path in enumerate(format_paths(template, 30)):
        save_image(tmp_path, path, np.rot90(generate_pixels(index // 4), index), quality=85)
    assert count_classes_and_groups(load_images(tmp_path)) == (3, 30)


@pytest.mark.parametrize("prefix", ["", "radiographs/"])
def test_listing_is_grouped_by_the_patients_in_its_paths(prefix, tmp_path):
    paths = format_paths("train/patient{group:05}/study{member}/view1.jpg", 12, 3)
    directory = write_images(tmp_path / "radiographs", paths)
    rows = [(prefix + path, index // 3 % 2) for index, path in enumerate(paths)]
    dataset = load_images(save_table(directory, "train.csv", [("Path", "Label"), *rows]))
    assert (len(dataset.images), *count_classes_and_groups(dataset)) == (36, 2, 12)


def test_listing_with_unexplained_directories_stops_with_a_pattern(tmp_path):
    write_images(tmp_path, paths := format_paths("scans/{group_hash}/{member}.png"))
    listing = save_table(tmp_path, "scans.csv", [("path",), *zip(paths, strict=True)])
    assert load_images(listing, group_pattern=get_proposed_pattern(listing)).summary.groups == 12


@pytest.mark.parametrize(
    ("title", "get_value"),
    [
        ("MRN", lambda index: f"A{index // 4}"),
        ("accession", lambda index: f"A{index % 10}"),
        ("source_image", lambda index: f"{index // 4}.jpg"),
        ("video_index", lambda index: index // 4),
        ("nummer", lambda index: 10**5 + index % 10),
        ("owner", lambda index: "abcdefghij"[index // 4] * 3),
    ],
)
def test_unused_column_of_ids_stops_until_it_is_named_or_denied(title, get_value, tmp_path):
    listing = write_listing(tmp_path, label=lambda index: index // 4 % 2, **{title: get_value})
    with pytest.raises(RotsigError, match=f"add group={title} to 'columns'"):
        load_images(listing)
    assert load_images(listing, columns={"group": title}).summary.groups == 10
    assert load_images(listing, group_pattern="none").summary.groups == 40


def test_spellings_of_one_number_are_one_group(tmp_path):
    spellings = ("{}", "00{}", "{}.0", "\uff10{}")  # The last has a fullwidth zero.
    listing = write_listing(tmp_path, patient=lambda i: spellings[i % 4].format(i // 4))
    assert load_images(listing).summary.groups == 10


def test_patient_column_stops_only_if_it_links_the_detected_groups(tmp_path):
    listing = write_listing(tmp_path, case=lambda i: i // 4, MRN=lambda i: i // 2)
    assert load_images(listing).summary.groups == 10
    with pytest.raises(RotsigError, match="add group=MRN"):
        load_images(write_listing(tmp_path, case=lambda i: i // 4, MRN=lambda i: i // 8))


def test_array_of_ids_groups_the_images_or_stops(tmp_path):
    images, ids = np.stack(list(map(generate_pixels, range(40)))), np.arange(40) // 4
    np.savez(path := tmp_path / "scans.npz", images=images, labels=ids % 2, subject_id=ids)
    assert count_classes_and_groups(load_images(path)) == (2, 10)
    assert load_images(path, group_pattern="none").summary.groups == 40
    np.savez(path, images=images, labels=ids % 2, animal=ids, age=ids + 20)
    with pytest.raises(RotsigError, match="array 'animal' repeat. If they"):
        load_images(path)
    assert load_images(path, columns={"group": "animal"}).summary.groups == 10


def test_no_groups_contradicts_a_setting_that_names_some(tmp_path):
    with pytest.raises(RotsigError, match="says that there are no groups"):
        load_images(tmp_path, folders="groups", group_pattern="none")


def get_study_tags(patient_id):
    """Return a function from an image's index to its tags, with two studies for each patient."""
    return lambda index: {"PatientID": patient_id, "StudyInstanceUID": f"1.2.{index // 2}"}


@pytest.mark.parametrize(
    ("template", "get_tags", "class_count"),
    [
        ("{label}/patient {group}/{index}.dcm", get_study_tags(""), 3),
        ("patient_{group}/{index}.dcm", lambda index: {"PatientID": "ANON"}, 0),
        ("patient_{group}/{index}.dcm", get_study_tags("XK-1"), 0),
        ("{label}/case{group}_{member}.dcm", get_study_tags("Anonymous"), 3),
        ("{label}/P{group:02}/{index}.dcm", lambda index: {"PatientID": f"file {index}"}, 3),
        ("{index}.dcm", lambda index: {"PatientID": "n/a", "PatientName": f"N^{index // 4}"}, 0),
        ("{index}.dcm", lambda index: {"PatientID": f"{index // 4:03}"}, 0),
        ("{index}.dcm", lambda index: {"SeriesInstanceUID": f"1.2.{index // 4}"}, 0),
    ],
)
def test_dicom_without_patient_ids_is_grouped_by_patient(template, get_tags, class_count, tmp_path):
    dataset = load_images(write_dicom(tmp_path, format_paths(template), get_tags))
    assert count_classes_and_groups(dataset) == (class_count, 12)


def test_dicom_without_patient_ids_in_unexplained_directories_stops(tmp_path):
    write_dicom(tmp_path, format_paths("{word}/{index}.dcm"), get_study_tags(""))
    assert load_images(tmp_path, group_pattern=get_proposed_pattern(tmp_path)).summary.groups == 12


def test_summary_does_not_call_studies_patients(tmp_path):
    summary = load_images(write_dicom(tmp_path, format_paths("{index}.dcm"), get_study_tags("")))
    groups_row = dict(summary.summary.format_rows())["Groups"]
    assert groups_row.startswith("24, from the studies in the DICOM headers, several of which may")


@pytest.mark.parametrize(
    ("train_directory", "test_directory"),
    [
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("training", "evaluation"),
        ("trainset", "testset"),
        ("imagesTr", "imagesTs"),
        ("train", "dev"),
        ("train", "test1"),
        ("train", "external"),
        ("data/Training Set/images", "data/Testing Set/images"),
    ],
)
def test_split_directories_share_their_classes(train_directory, test_directory, tmp_path):
    paths = [
        path.replace("train", train_directory, 1)
        if "train" in path
        else path.replace("test", test_directory, 1)
        for path in format_paths("{split}/{label}/{index}.jpg")
    ]
    dataset = load_images(write_images(tmp_path, paths))
    train, test = dataset.split_indices(seed=0)
    assert (dataset.summary.classes, len(train), len(test)) == (3, 36, 12)
    assert list(map(len, load_images(tmp_path, split="none").split_indices(0))) == [14, 34]


def test_videos_stay_in_their_declared_splits(tmp_path):
    paths = format_paths("{split}/{label}/video{group}_frame{member:04}.jpg", 12, 6)
    for index, path in enumerate(paths):
        save_image(tmp_path, path, np.roll(generate_pixels(index // 6), index % 6, axis=1))
    dataset = load_images(tmp_path)
    assert dataset.summary.groups == 12
    for seed in range(3):
        train, test = dataset.split_indices(seed)
        assert (dataset.splits[train].tolist(), dataset.splits[test].tolist()) == (
            [0] * 54,
            [2] * 18,
        )


@pytest.mark.parametrize(
    ("title", "train_value", "test_value"),
    [
        ("split", "train", "test"),
        ("Usage", "Training", "PublicTest"),
        ("is_valid", "False", "True"),
        ("train", "1.0", "0.0"),
        ("usage", "", "test"),
    ],
)
def test_split_column_is_followed(title, train_value, test_value, tmp_path):
    listing = write_listing(tmp_path, **{title: lambda i: train_value if i < 30 else test_value})
    assert load_images(listing).split_indices(1)[1].tolist() == list(range(30, 40))
    assert len(load_images(listing, split="none").split_indices(1)[1]) == 28


def test_split_in_file_names_listed_paths_or_an_array_is_followed(tmp_path):
    names = write_images(tmp_path / "names", format_paths("{label}/{split}_{index}.png"))
    write_images(tmp_path / "listed", paths := format_paths("{split}/{index}.png"))
    listing = save_table(tmp_path / "listed", "all.csv", [("path",), *zip(paths, strict=True)])
    images = np.stack(list(map(generate_pixels, range(48))))
    np.savez(tmp_path / "all.npz", images=images, split=np.bytes_(format_paths("{split}")))
    np.savez(tmp_path / "flags.npz", images=images, is_test=np.arange(48) >= 36)
    np.savez(tmp_path / "indices.npz", images=images, test_idx=np.arange(36, 48))
    for source in names, listing, *tmp_path.glob("*.npz"):
        dataset = load_images(source)
        assert dataset.splits[dataset.split_indices(0)[1]].tolist() == [2] * 12


def test_quality_flag_is_not_a_split(tmp_path):
    assert load_images(write_listing(tmp_path, is_valid=lambda i: i > 3)).split_origin is None


def test_class_with_the_name_of_an_uncommon_split_stays_a_class(tmp_path):
    paths = [path.replace("fox", "dev") for path in format_paths("{label}/{index}.png")]
    assert load_images(write_images(tmp_path, paths)).summary.classes == 3
