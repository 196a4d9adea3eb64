"""Reuse of computed results across cells, jobs and precisions."""

import json

import numpy as np

from study_harness import assert_same_points, read_report_text


def test_initial_encoder_is_evaluated_once_for_all_methods_in_one_job(study):
    seconds = [
        json.loads(line)[5]
        for path in study.results_dir.glob("points/**/*.jsonl")
        for line in path.read_text().splitlines()
        if '"start"' in line
    ]
    assert (len(seconds), np.count_nonzero(seconds)) == (6, 3)
    logs = [path.read_text() for path in study.results_dir.glob("runs/**/0.log")]
    assert sorted(log.count(", main: ") for log in logs) == [0, 6]

    shared_curves = study.read_curve("simclr"), study.read_curve("moco_v2")
    for method, expected in zip(["simclr", "moco_v2"], shared_curves, strict=True):
        study.update_config(name=method, signatures={"methods": [method]})
        study.run_rotsig("run", study.get_curve_path(method).relative_to(study.directory))
        assert_same_points(study.read_curve(method), expected)


def test_auto_precision_reuses_float32_points_and_mixed_precision_is_reported(study):
    def run_study(precision, angles, *targets):
        study.update_config(signatures={"angles": angles, "pretrain": {"precision": precision}})
        study.run_rotsig("run", *targets)

    curve_path = study.update_config(
        name="mixed", signatures={"methods": ["simclr"]}
    ).get_curve_path()
    run_study("float32", [45], curve_path.relative_to(study.directory))
    run_study("auto", [45, 90], curve_path.relative_to(study.directory))
    assert [entry[2:] for entry in study.list_computed_records()] == [
        (45, "main"),
        (45, "start"),
        (90, "main"),
        (90, "start"),
    ]
    # Simulate a node that computed the second angle in bfloat16.
    (journal_path,) = (
        path
        for path in study.results_dir.glob("points/**/*.jsonl")
        if "[0,90.0" in path.read_text()
    )
    journal_path.write_text(journal_path.read_text().replace("float32", "bfloat16"))
    curve_path.unlink()
    run_study("auto", [45, 90])
    assert study.read_table("signatures").precision.tolist() == ["float32", "bfloat16"]
    assert "has bfloat16 in 1 of 2 points: seeds 0 and angles 90" in read_report_text(
        study.results_dir
    )

    run_study("float32", [45, 90], curve_path.relative_to(study.directory))
    assert study.read_curve().used("precision").tolist() == [["float32", "float32"]]
