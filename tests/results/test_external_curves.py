"""Loading curves from external CSV and NumPy files, in the formats that other tools write."""

import numpy as np
import pandas as pd
import pytest

import rotsig
from report_harness import generate_workspace
from rotsig.results.outputs import write_all_outputs

CANONICAL_CSV = """dataset,encoder,method,angle,accuracy
MNIST,resnet18,simclr,22.5,0.75
MNIST,resnet18,simclr,90,0.5
"""


@pytest.fixture(autouse=True)
def _temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load_csv_text(text, tmp_path):
    """Write `text` to a CSV file, load it with rotsig, and return the signatures table."""
    (tmp_path / "external.csv").write_text(text)
    return rotsig.load("external.csv").table("signatures")


def test_paper_a_npz_layout_is_loaded_with_its_dataset_and_model_names():
    tensor, angles = np.random.default_rng(0).uniform(0.6, 0.9, (2, 4, 40)), np.arange(40) * 9.0
    models = ["MoCo ResNet-18", "MoCo ViT-B/16", "SimCLR ResNet-18", "SimCLR ViT-B/16"]
    np.savez(
        "figure1.npz",
        tensor=tensor,
        angles=angles,
        datasets=["CIFAR-10", "MNIST"],
        encoder_methods=models,
    )
    table = pd.read_csv(write_all_outputs("figure1.npz", None) / "tables/signatures.csv")
    np.testing.assert_allclose(table.accuracy, tensor.ravel())
    expected_last_row = ["MNIST", "vit_base_patch16_224", "simclr", 0, 351]
    assert table.iloc[-1, :5].tolist() == expected_last_row
    assert table.method[0] == "moco_v2"
    fingerprint = rotsig.load("results/figure1").table("fingerprint")
    expected = rotsig.identify(tensor, encoders=[0, 1, 0, 1], angles=angles)
    np.testing.assert_allclose(fingerprint.accuracy, expected.accuracy)


@pytest.mark.parametrize(
    "csv_text",
    [
        "\ufeffOur results\n\nDataset;Encoder;Method;Angle "
        "(°);Accuracy\r\nMNIST;ResNet-18;SimCLR;22,5;0,75\r\n;;;;\r\nMNIST;ResNet-18;SimCLR;90;0,5\r\n",
        "accuracy\tangle\tseed\tnote\tdata "
        "set\tencoder\tmethod\n50%\t90°\t0\tx\tMNIST\tresnet18\tsimclr\n75%\t22.5°\t0\t\tMNIST\tresnet18\tsimclr",
        CANONICAL_CSV.replace("MNIST,resnet18,simclr,90", "mnist.,resnet18,\uff53imclr,90"),
        CANONICAL_CSV.replace("0.75", "75").replace("0.5", "50").replace("90", "-270"),
    ],
)
def test_csv_dialects_and_spelling_variants_give_the_same_curve(csv_text, tmp_path):
    pd.testing.assert_frame_equal(
        load_csv_text(csv_text, tmp_path), load_csv_text(CANONICAL_CSV, tmp_path)
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (CANONICAL_CSV.replace("accuracy", "score"), "has no column accuracy"),
        (CANONICAL_CSV.replace("22.5", "90"), "line 3: that curve has this angle already"),
        (CANONICAL_CSV.replace("0.75", "high"), "line 2: accuracy must be a number, and is 'high'"),
        (CANONICAL_CSV.replace("0.75", "75"), "accuracies from 0.5 to 75"),
        (CANONICAL_CSV.replace("0.75", "0,75"), "line 2: it has more cells than the header"),
        (CANONICAL_CSV + ",resnet18,simclr,3,0.5", "line 4: dataset is empty"),
        (CANONICAL_CSV + "MNIST,,simclr,3,0.5", "line 4: encoder is empty"),
        ("", "has no column dataset"),
    ],
)
def test_invalid_csv_error_names_the_line_or_column(text, expected_message, tmp_path):
    with pytest.raises(rotsig.RotsigError, match=expected_message):
        load_csv_text(text, tmp_path)


def test_report_is_written_for_ragged_angles_seeds_and_missing_cells(tmp_path):
    rows = rotsig.load(generate_workspace(tmp_path / "source", 3, 2)[0].results_dir).table(
        "signatures"
    )
    ragged = rows[72:].query("not (dataset == 'set 1' and (seed == 2 or angle > 180))")
    ragged.to_csv("ragged.csv")
    output_table = pd.read_csv(write_all_outputs("ragged.csv", None) / "tables/signatures.csv")
    np.testing.assert_allclose(output_table.accuracy, ragged.accuracy)


def test_external_file_does_not_overwrite_a_study_with_the_same_name(tmp_path):
    workspace, paths = generate_workspace(tmp_path, 1, 1)
    (tmp_path / "generated.csv").write_text(CANONICAL_CSV)
    with pytest.raises(rotsig.RotsigError, match="results/generated holds another study"):
        write_all_outputs("generated.csv", None)
    assert sorted(workspace.results_dir.glob("curves/**/*.h5")) == paths


@pytest.mark.parametrize(
    ("arrays", "expected_message"),
    [
        ({"a": np.ones((3, 9))}, r"holds a \(3, 9\). It needs one array"),
        ({"a": np.ones((1, 1, 9)), "angles": np.arange(8)}, "angles must be 9 numbers"),
        ({"a": np.ones((1, 1, 9)), "datasets": np.array([{}])}, "cannot be read as plain arrays"),
    ],
)
def test_invalid_npz_arrays_are_rejected(arrays, expected_message):
    np.savez("external.npz", **arrays)
    with pytest.raises(rotsig.RotsigError, match=expected_message):
        rotsig.load("external.npz")
