"""Upgrades of older storage formats. test_releases.py checks whole studies."""

import shutil

import h5py
import numpy as np
import pytest

from benchmarks.generated import build_grid_config, write_generated_curves
from rotsig.config.loading import WORKFLOW_DIR, load_settings, merge_configs
from rotsig.data.catalog.datasets import load_catalog
from rotsig.planning.study import Study
from rotsig.store import migrations
from rotsig.store.curves import CorruptCurveError, read_curve
from rotsig.store.journals import Journals

RELEASES_DIR = WORKFLOW_DIR / "tests/releases"
HOG_CURVE = "demo/curves/hog/generated-blobs.h5"


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_an_added_upgrade_applies_to_every_older_format(monkeypatch, release):
    def rename_accuracy(curve):
        curve.read_group("")["score"] = curve.read_group("").pop("accuracy")

    monkeypatch.setitem(migrations._CURVE_UPGRADES, migrations.FORMAT_VERSION, rename_accuracy)
    monkeypatch.setattr(migrations, "FORMAT_VERSION", migrations.FORMAT_VERSION + 1)
    with h5py.File(path := RELEASES_DIR / release / HOG_CURVE) as file:
        expected = file["accuracy"][()]
    np.testing.assert_array_equal(read_curve(path)["score"], expected)


@pytest.mark.parametrize("array_name", ["angle", "accuracy"])
def test_a_format_1_curve_with_inconsistent_arrays_is_corrupt(tmp_path, array_name):
    path = shutil.copyfile(RELEASES_DIR / "0.2.0" / HOG_CURVE, tmp_path / "curve.h5")
    with h5py.File(path, "r+") as file:
        values = file.pop(array_name)[()]
        file[array_name] = np.flip(values).T
    with pytest.raises(CorruptCurveError):
        read_curve(path)


def test_rewriting_a_format_1_journal_keeps_its_embedded_examples(tmp_path):
    (directory,) = RELEASES_DIR.glob("0.2.0/demo/points/segmentation/*/*/*/")
    journals = Journals(shutil.copytree(directory, tmp_path / "points"))
    expected = {
        key: record.examples for key, record in journals.read_records().items() if record.examples
    }
    assert expected
    journals.archive_records(lambda key: key not in expected)
    np.testing.assert_equal(
        {key: record.examples for key, record in journals.read_records().items()}, expected
    )


@pytest.mark.parametrize(
    ("stamp", "is_up_to_date"),
    [("aircraft", True), ("aircraft-{}", True), ("aircraft-other", False)],
)
def test_an_earlier_stamp_causes_no_download(tmp_path, monkeypatch, stamp, is_up_to_date):
    monkeypatch.chdir(tmp_path)
    config = merge_configs(
        build_grid_config(0, 1, 90, 1), {"signatures": {"datasets": ["aircraft"]}}
    )
    settings = load_settings(config)
    write_generated_curves(Study(settings), stamp.format(load_catalog()["aircraft"].layout_digest))
    study = Study(settings)
    assert {study.get_curve_status(key).is_up_to_date for key in study.cells} == {is_up_to_date}


def test_an_unrecorded_precision_is_float32_only_if_another_is_recorded():
    unrecorded, recorded = {"device": "cpu"}, {"device": "cpu", "precision": "bfloat16"}
    assert migrations.fill_missing_precision([unrecorded]) == [unrecorded]
    filled = migrations.fill_missing_precision([unrecorded, recorded])
    assert filled == [{"device": "cpu", "precision": "float32"}, recorded]
