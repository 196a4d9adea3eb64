"""Mocks of the catalog's medical and microscopy datasets; see mock_datasets.py."""

import gzip

import imagecodecs
import numpy as np

from mock_files import (
    SHORT_TRAIN_INDICES,
    TEST_INDICES,
    THREE_SPLIT_INDICES,
    THREE_SPLIT_SIZES,
    MockDataset,
    encode_nifti,
    make_files,
    make_image,
    make_mask,
    make_noise,
    make_table,
    make_tar,
    make_tumor_mask,
    make_zip,
)


def make_brats():
    files = {}
    for subset, number in [
        *(("Training", n) for n in ("001", "002", "003", "355")),
        ("Validation", "001"),
    ]:
        case = f"BraTS20_{subset}_{number}"
        directory = f"BraTS2020_{subset}Data/MICCAI_BraTS2020_{subset}Data/{case}"
        for modality in ("flair", "t1", "t1ce", "t2"):
            files[f"{directory}/{case}_{modality}.nii"] = encode_nifti(
                make_noise(32, 32, 9).astype(np.int16) * 7
            )
        if subset == "Training":
            mask_name = "W39_1998.09.19_Segm" if number == "355" else f"{case}_seg"
            files[f"{directory}/{mask_name}.nii"] = make_tumor_mask()
    return MockDataset(
        {"kaggle": make_zip(files)},
        class_count=0,
        group_count=4,
        channel_count=4,
        foreground_fraction=0.5,
    )


def make_msd_brain():
    def make_volume():
        return gzip.compress(encode_nifti(make_noise(32, 32, 9, 4).astype(np.float32)))

    files = make_files("Task01_BrainTumour/imagesTr/BRATS_00{i}.nii.gz", make_volume, range(4))
    files |= make_files("Task01_BrainTumour/imagesTr/._BRATS_00{i}.nii.gz", bytes, range(4))
    files |= make_files("Task01_BrainTumour/imagesTs/BRATS_50{i}.nii.gz", make_volume, range(1))
    files |= make_files(
        "Task01_BrainTumour/labelsTr/BRATS_00{i}.nii.gz",
        lambda: gzip.compress(make_tumor_mask()),
        range(4),
    )
    return MockDataset(
        {"Task01_BrainTumour.tar": make_tar(files, "w")},
        class_count=0,
        group_count=4,
        channel_count=4,
        foreground_fraction=0.5,
    )


def make_lung_mask():
    files = {}
    for split, indices in THREE_SPLIT_INDICES.items():
        indices = range(len(indices))
        files |= make_files(
            f"ChestXray/{split}/image/cxrimage_{{i}}.png",
            lambda: make_image("PNG", "RGBA"),
            indices,
        )
        files |= make_files(
            f"ChestXray/{split}/mask/cxrmask_{{i}}.jpeg", lambda: make_mask("JPEG"), indices
        )
    return MockDataset(
        {"kaggle": make_zip(files)},
        class_count=0,
        split_sizes=THREE_SPLIT_SIZES,
        foreground_fraction=0.5,
    )


def make_montgomery():
    name = "MCUCXR_{i:04}_{c}.png"
    files = make_files(f"MontgomerySet/CXR_png/{name}", lambda: make_image("PNG", "L"))
    files |= make_files(f"__MACOSX/MontgomerySet/CXR_png/._{name}", bytes)
    files |= make_files(
        f"MontgomerySet/ManualMask/leftMask/{name}", lambda: make_mask("PNG", slice(0, 8), "1")
    )
    files |= make_files(
        f"MontgomerySet/ManualMask/rightMask/{name}", lambda: make_mask("PNG", slice(24, 32))
    )
    return MockDataset({"NLM-MontgomeryCXRSet.zip": make_zip(files)}, foreground_fraction=0.5)


def make_kvasir_seg():
    files = make_files("Kvasir-SEG/images/cju{i}.jpg") | {"Kvasir-SEG/kavsir_bboxes.json": b"{}"}
    files |= make_files(
        "Kvasir-SEG/masks/cju{i}.jpg", lambda: make_mask("JPEG", slice(0, 12), "RGB")
    )
    return MockDataset(
        {"kvasir-seg.zip": make_zip(files)}, class_count=0, foreground_fraction=12 / 32
    )


def make_chestxray14():
    name = "{g:08}_00{c}.png"
    files = {
        f"images_{n + 1:03}.tar.gz": make_tar(
            make_files(f"images/{name}", lambda: make_image("PNG", "L"), [2 * n, 2 * n + 1])
        )
        for n in range(12)
    }
    header = "Image Index,Finding Labels,Follow-up #,Patient ID\n"
    files["Data_Entry_2017_v2020.csv"] = make_table(name + ",Finding {c},{c},{g}", header=header)
    files["test_list.txt"] = make_table(name, TEST_INDICES)
    return MockDataset(files, split_sizes={"test": 6}, group_count=12)


def make_isic():
    files = {}
    for split, indices in zip(
        ["Training", "Validation", "Test"], THREE_SPLIT_INDICES.values(), strict=True
    ):
        images, ground_truth = (
            f"ISIC2018_Task3_{split}_Input",
            f"ISIC2018_Task3_{split}_GroundTruth",
        )
        members = make_files(images + "/ISIC_{i:07}.jpg", indices=indices) | {
            f"{images}/LICENSE.txt": b""
        }
        rows = "".join(f"ISIC_{i:07},{i % 2}.0,{1 - i % 2}.0,0.0\n" for i in indices)
        files[f"{images}.zip"] = make_zip(members)
        files[f"{ground_truth}.zip"] = make_zip(
            {f"{ground_truth}/{ground_truth}.csv": f"image,MEL,NV,BCC\n{rows}"}
        )
    header = "image,lesion_id,diagnosis_confirm_type\n"
    files["ISIC2018_Task3_Training_LesionGroupings.csv"] = make_table(
        "ISIC_{i:07},HAM_{g},histo", SHORT_TRAIN_INDICES, header
    )
    return MockDataset(files, split_sizes=THREE_SPLIT_SIZES, group_count=17)


def make_bach():
    def make_16_bit_tiff():
        return imagecodecs.tiff_encode(
            make_noise(32, 48, 3).astype(np.uint16) * 257, photometric="rgb"
        )

    files = make_files("ICIAR2018_BACH_Challenge/Photos/Kind{c}/b{i:03}.tif", make_16_bit_tiff)
    files |= {
        f"ICIAR2018_BACH_Challenge/{n}": b"x" for n in ("Photos/Kind0/Thumbs.db", "WSI/A01.svs")
    }
    return MockDataset({"ICIAR2018_BACH_Challenge.zip": make_zip(files)})


def make_protein_atlas():
    planes = {}
    for color in ("red", "green", "blue", "yellow"):
        planes |= make_files(f"00070df0-{{i}}_{color}.png", lambda: make_image("PNG", "L"))
    files = {
        "train.zip": make_zip(planes),
        "train.csv": make_table("00070df0-{i},1{c}", header="Id,Target\n"),
    }
    return MockDataset(
        {"kaggle": make_zip(files | make_files("test/aa-{i}_red.png"))}, channel_count=4
    )


def make_kather():
    name = "1{i}_CRC-Prim-HE-{g:02}_009.tif_Row_1_Col_1.tif"
    path = "Kather_texture_2016_image_tiles_5000/0{c}_TUMOR/" + name
    archive = make_zip(make_files(path, lambda: make_image("TIFF")))
    return MockDataset({"Kather_texture_2016_image_tiles_5000.zip": archive}, group_count=12)


MEDICAL_DATASET_BUILDERS = {
    "brats": make_brats,
    "msd-brain": make_msd_brain,
    "lung-mask": make_lung_mask,
    "montgomery": make_montgomery,
    "kvasir-seg": make_kvasir_seg,
    "chestxray14": make_chestxray14,
    "isic": make_isic,
    "bach": make_bach,
    "protein-atlas": make_protein_atlas,
    "kather": make_kather,
}
