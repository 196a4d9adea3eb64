"""`rotsig estimate`: the time, memory and download size of a study's pending points."""

import re


def test_estimate_counts_only_pending_points(study):
    small_settings = {
        "datasets": ["generated-blobs"],
        "angles": [0],
        "image_size": 32,
        "max_images": 40,
    }
    study.update_config(
        signatures={"datasets": ["own", "eurosat"], "angles": [0, 45, 90, 180]}, hog=small_settings
    )
    study.update_config(
        segmentation=small_settings
        | {"encoders": ["test_resnet.random"], "pretrain": {"batch_size": 4}}
    )
    study.update_config(
        pretexts={
            "datasets": ["digits"],
            "tasks": ["supervised"],
            "image_size": 32,
            "batch_size": 4,
            "evaluation": {"epochs": 1},
        }
    )
    output = study.run_rotsig("estimate")
    assert f"Points left: {2 * 1 + 2 * 4 + 3}" in output
    assert "Download:    94 MB" in output
    assert len(re.findall(r"GPU memory [\d.]+ GB", output)) == 4
    timings = re.findall(r"^  (\w+).* ([\d,.]+) s each", output, re.MULTILINE)
    assert [name for name, _ in timings] == [*["signatures"] * 2, "segmentation", "hog", "pretexts"]
    assert all(float(seconds.replace(",", "")) > 0 for _, seconds in timings)
