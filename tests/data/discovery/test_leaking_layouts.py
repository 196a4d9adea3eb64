"""The groups and splits of the datasets in leaking_layouts.py."""

import pytest

import leaking_layouts as layouts
from rotsig import RotsigError, load_images


@pytest.mark.parametrize(
    ("make_dataset", "expected_counts"),
    [
        (layouts.make_unnamed_rotated_copies, (120, 3, 30)),
        (layouts.make_patients_inside_classes, (48, 2, 12)),
        (layouts.make_subject_id_array, (40, 2, 10)),
        (layouts.make_deidentified_dicom, (48, 2, 12)),
        (layouts.make_placeholder_patient_dicom, (24, 0, 6)),
        (layouts.make_repeated_split_directories, (48, 3, 48)),
        (layouts.make_evaluation_split_directory, (54, 3, 54)),
        (layouts.make_augmented_copies, (90, 3, 30)),
        (layouts.make_declared_split_of_videos, (72, 3, 12)),
        (layouts.make_patient_paths_listing, (36, 2, 12)),
        (layouts.make_parent_relative_listing, (36, 2, 12)),
    ],
)
def test_dataset_has_its_image_class_and_group_counts(make_dataset, expected_counts, tmp_path):
    dataset = load_images(**make_dataset(tmp_path))
    summary = dataset.summary
    assert (summary.images, summary.classes, summary.groups) == expected_counts
    for seed in range(3):
        train, test = dataset.split_indices(seed)
        assert set(dataset.groups[train]).isdisjoint(dataset.groups[test])
        if dataset.splits.max() > 0:
            assert (set(dataset.splits[train]), set(dataset.splits[test])) == ({0}, {2})


@pytest.mark.parametrize(
    ("make_dataset", "proposal", "answer", "group_count"),
    [
        (layouts.make_slide_ids_in_names, r"'HE-\d+'", {"group_pattern": r"HE-\d+"}, 8),
        (layouts.make_record_number_listing, "group=MRN", {"columns": {"group": "MRN"}}, 10),
    ],
)
def test_uncertain_ids_stop_with_a_setting(make_dataset, proposal, answer, group_count, tmp_path):
    options = make_dataset(tmp_path)
    with pytest.raises(RotsigError) as error:
        load_images(**options)
    assert proposal in str(error.value)
    assert load_images(**options, **answer).summary.groups == group_count
