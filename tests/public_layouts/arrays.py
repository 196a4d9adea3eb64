"""NumPy and HDF5 files with an array of repeating ids that `options` does not name."""

import h5py
import numpy as np

from dataset_layouts import prepare_path
from public_layouts.writer import Kind, define_layout


def _save_hdf5(writer, name, arrays):
    """Save each value of `arrays` as a dataset, strings as fixed-length bytes; return the path."""
    path = prepare_path(writer.directory, name)
    with h5py.File(path, "w") as file:
        for key, values in arrays.items():
            array = np.asarray(values)
            file[key] = array.astype("S") if array.dtype.kind == "U" else array
    return path


@define_layout(Kind.ID_ARRAY)
def write_chest_xray_hdf5(writer):
    """chest_xray.h5: a shuffled sample of ChestX-ray14, with one dataset per listing column."""
    rng, rows = writer.rng, []
    findings = ("Atelectasis", "Effusion", "Infiltration")
    for patient in writer.sample_ids(30, 1, 30_806):
        age, gender = rng.randint(20, 80), rng.choice("MF")
        for follow_up in writer.sample_ids(rng.choice([1, 1, 2, 3, 6]), 0, 12):
            finding = rng.choice(findings)
            rows.append(
                {
                    "Image Index": f"{patient:08}_{follow_up:03}.png",
                    "Finding Labels": finding,
                    "Follow-up #": follow_up,
                    "Patient ID": patient,
                    "Patient Age": age + follow_up // 5,
                    "Patient Gender": gender,
                    "View Position": rng.choice(["PA", "AP"]),
                    "OriginalImage[Width": rng.choice([2048, 2500, 2682, 2992]),
                    "Height]": rng.choice([2048, 2500, 2749, 2991]),
                }
                | {name: float(name == finding) for name in findings}
            )
    rng.shuffle(rows)
    for row in rows:
        truth = {"group": row["Patient ID"], "label": row["Finding Labels"]}
        row["images"] = writer.record_image(writer.generate_image(gray=True), **truth)[..., :1]
    path = _save_hdf5(writer, "chest_xray.h5", {key: [row[key] for row in rows] for key in rows[0]})
    return {"images": path, "columns": {"label": "Finding Labels"}}


@define_layout(Kind.ID_ARRAY)
def write_tcga_lung_tiles(writer):
    """The TCGA lung tiles of Histomorphological Phenotype Learning, with a `train_slides` array."""
    tiles = []
    for index, number in enumerate(writer.sample_ids(12, 1000, 9000)):
        slide = f"TCGA-{writer.rng.choice(['05', '18', '44', '55'])}-{number}-01Z-00-DX1"
        for position in writer.sample_ids(writer.rng.randint(5, 10), 0, 100):
            tiles.append(f"{position // 10}_{position % 10}.jpeg")
            writer.record_image(
                writer.generate_image(), group=slide, label=index % 2, split="train"
            )
    arrays = {
        "train_img": writer.pixels,
        "train_labels": np.array(writer.labels, int),
        "train_slides": writer.groups,
        "train_tiles": tiles,
    }
    return {"images": _save_hdf5(writer, "hdf5_TCGAFFPE_LUADLUSC_5x_60pc_he_train.h5", arrays)}


@define_layout(Kind.ID_ARRAY)
def write_sigver_signatures(writer):
    """A signature data set as sigver saves it: `y` is the signer, and `yforg` is the label.

    The dictionary `user_mapping` is omitted, because it requires pickling.
    """
    file_names = []
    for signer in range(10):
        for label, prefix in enumerate(("original", "forgeries")):
            for number in range(1, 5):
                file_names.append(f"{prefix}_{signer + 1}_{number}.png")
                writer.record_image(writer.generate_image(gray=True), group=signer, label=label)
    path = prepare_path(writer.directory, "cedar.npz")
    np.savez(
        path,
        x=np.stack(writer.pixels)[:, None, :, :, 0],
        y=np.array(writer.groups, int),
        yforg=np.array(writer.labels, int),
        filenames=file_names,
    )
    return {"images": path, "columns": {"label": "yforg"}}
