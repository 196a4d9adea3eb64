"""A mock of every catalog entry: IMAGE_COUNT generated images in the real download's layout."""

import gzip
import json
import pickle

import numpy as np

from mock_files import (
    IMAGE_COUNT,
    TEST_INDICES,
    THREE_SPLIT_INDICES,
    THREE_SPLIT_SIZES,
    TRAIN_INDICES,
    TWO_SPLIT_SIZES,
    MockDataset,
    encode_image,
    encode_matlab,
    make_files,
    make_image,
    make_noise,
    make_table,
    make_tar,
    make_zip,
)
from mock_medical_datasets import MEDICAL_DATASET_BUILDERS


def make_cifar_batch(image_count, label_key):
    return pickle.dumps(
        {"data": make_noise(image_count, 3072), label_key: [i % 2 for i in range(image_count)]},
        protocol=4,
    )


def make_cifar10():
    files = {
        f"cifar-10-batches-py/data_batch_{n}": make_cifar_batch(4, "labels") for n in range(1, 6)
    }
    files["cifar-10-batches-py/test_batch"] = make_cifar_batch(4, "labels")
    files["cifar-10-batches-py/batches.meta"] = pickle.dumps({})
    return MockDataset({"cifar-10-python.tar.gz": make_tar(files)}, split_sizes={"test": 4})


def make_cifar100():
    files = {
        f"cifar-100-python/{split}": make_cifar_batch(count, "fine_labels")
        for split, count in TWO_SPLIT_SIZES.items()
    }
    files["cifar-100-python/meta"] = pickle.dumps({})
    return MockDataset({"cifar-100-python.tar.gz": make_tar(files)}, split_sizes=TWO_SPLIT_SIZES)


def make_mnist():
    def encode_idx(array):
        shape = np.array(array.shape, ">u4").tobytes()
        return gzip.compress(bytes([0, 0, 8, array.ndim]) + shape + array.tobytes())

    files = {}
    for prefix, count in [("train", 18), ("t10k", 6)]:
        files[f"{prefix}-images-idx3-ubyte.gz"] = encode_idx(make_noise(count, 28, 28))
        files[f"{prefix}-labels-idx1-ubyte.gz"] = encode_idx(np.arange(count, dtype=np.uint8) % 2)
    return MockDataset(files, split_sizes=TWO_SPLIT_SIZES)


def make_tiny_imagenet():
    files = make_files("train/n0{c}/images/n0{c}_{i}.JPEG", indices=TRAIN_INDICES) | {
        "train/n00/n00_boxes.txt": b""
    }
    files |= make_files("val/images/val_{i}.JPEG", indices=TEST_INDICES) | make_files(
        "test/images/test_{i}.JPEG"
    )
    files["val/val_annotations.txt"] = make_table(
        "val_{i}.JPEG\tn0{c}\t0\t32\t44\t62", TEST_INDICES
    )
    archive = make_zip({f"tiny-imagenet-200/{name}": data for name, data in files.items()})
    return MockDataset({"tiny-imagenet-200.zip": archive}, split_sizes={"train": 18, "val": 6})


def make_stanford_dogs():
    path = "n0208{c}-Some_dog/n0208{c}_{i}.jpg"
    images = make_files(f"Images/{path}", indices=TRAIN_INDICES) | make_files(
        f"Images/{path}", lambda: make_image("PNG", "RGBA"), TEST_INDICES
    )
    split_lists = {
        f"{split}_list.mat": encode_matlab(
            file_list=np.array(list(make_files(path, bytes, indices)), object)[:, None]
        )
        for split, indices in [
            ("train", TRAIN_INDICES),
            ("test", TEST_INDICES),
            ("file", range(IMAGE_COUNT)),
        ]
    }
    return MockDataset(
        {"images.tar": make_tar(images, "w"), "lists.tar": make_tar(split_lists, "w")},
        split_sizes=TWO_SPLIT_SIZES,
    )


def make_inaturalist():
    return MockDataset(
        {"val.tar.gz": make_tar(make_files("val/0000{c}_Animalia_Annelida/ab-{i}.jpg"))}
    )


def make_plantvillage():
    root = "Plant_leave_diseases_dataset_without_augmentation"
    files = make_files(root + "/Pepper,_bell___kind {c}/image ({i}).JPG")
    files |= make_files(root + "/Background_without_leaves/image ({i}).jpg")
    return MockDataset({"Plant_leaf_diseases_dataset_without_augmentation.zip": make_zip(files)})


def make_svhn():
    files = {
        f"{split}_32x32.mat": encode_matlab(
            X=make_noise(32, 32, 3, n), y=(np.arange(n) % 2 + 9)[:, None]
        )
        for split, n in TWO_SPLIT_SIZES.items()
    }
    return MockDataset(files, split_sizes=TWO_SPLIT_SIZES)


def make_eurosat():
    files = make_files("2750/Forest/Forest_{i}.jpg", indices=TRAIN_INDICES) | make_files(
        "2750/SeaLake/SeaLake_{i}.jpg", indices=TEST_INDICES
    )
    return MockDataset({"EuroSAT.zip": make_zip(files)})


def make_caltech101():
    files = make_files(
        "101_ObjectCategories/thing_{c}/image_{i:04}.jpg", lambda: make_image(mode="L")
    )
    files |= make_files("101_ObjectCategories/BACKGROUND_Google/image_{i:04}.jpg")
    files["101_ObjectCategories/BACKGROUND_Google/tmp"] = b"x"
    return MockDataset(
        {"caltech-101.zip": make_zip({"caltech-101/101_ObjectCategories.tar.gz": make_tar(files)})}
    )


def make_flowers102():
    numbers = {
        key: np.array(indices) + 1
        for key, indices in zip(
            ["trnid", "valid", "tstid"], THREE_SPLIT_INDICES.values(), strict=True
        )
    }
    files = {
        "102flowers.tgz": make_tar(
            make_files("jpg/image_{i:05}.jpg", indices=range(1, IMAGE_COUNT + 1))
        )
    }
    files |= {
        "imagelabels.mat": encode_matlab(labels=np.arange(IMAGE_COUNT) % 2 + 1),
        "setid.mat": encode_matlab(**numbers),
    }
    return MockDataset(files, split_sizes=THREE_SPLIT_SIZES)


def make_food101():
    files = make_files("food-101/images/pie_{c}/{i}.jpg")
    for split, indices in [("train", TRAIN_INDICES), ("test", TEST_INDICES)]:
        names_by_class = {
            f"pie_{c}": [f"pie_{c}/{i}" for i in indices if i % 2 == c] for c in (0, 1)
        }
        files[f"food-101/meta/{split}.json"] = json.dumps(names_by_class).encode()
    return MockDataset({"food-101.tar.gz": make_tar(files)}, split_sizes=TWO_SPLIT_SIZES)


def make_aircraft():
    def make_image_with_banner():
        return encode_image(
            np.vstack([make_noise(32, 32, 3) // 2, np.full((20, 32, 3), 255, np.uint8)]), "PNG"
        )

    files = make_files("fgvc-aircraft-2013b/data/images/{i:07}.jpg", make_image_with_banner)
    for split, indices in (THREE_SPLIT_INDICES | {"trainval": TRAIN_INDICES}).items():
        files[f"fgvc-aircraft-2013b/data/images_variant_{split}.txt"] = make_table(
            "{i:07} F/A 1{c}", indices
        )
    return MockDataset(
        {"fgvc-aircraft-2013b.tar.gz": make_tar(files)}, split_sizes=THREE_SPLIT_SIZES
    )


def make_cub():
    path = "00{c}.Albatross/Albatross_{i:04}_18.jpg"
    files = make_files(f"CUB_200_2011/images/{path}") | {
        "CUB_200_2011/images.txt": make_table("1{i} " + path)
    }
    files["CUB_200_2011/train_test_split.txt"] = make_table("1{i} 1", TRAIN_INDICES) + make_table(
        "1{i} 0", TEST_INDICES
    )
    return MockDataset({"CUB_200_2011.tgz": make_tar(files)}, split_sizes=TWO_SPLIT_SIZES)


def make_decathlon():
    archives, devkit, labels = {"aircraft.tar": make_tar({}, "w")}, {}, {}
    for name in ("daimlerpedcls", "ucf101"):
        images = {}
        for split, indices in THREE_SPLIT_INDICES.items():
            split_images = make_files(
                f"{name}/{split}/{'' if split == 'test' else '000{c}/'}{{i:06}}.jpg",
                indices=indices,
            )
            images |= split_images
            coco = {
                "images": [
                    {"id": 7 + i, "file_name": f"data/{path}"}
                    for i, path in zip(indices, split_images, strict=True)
                ]
            }
            annotations = {
                "annotations": [
                    {"image_id": 7 + i, "category_id": 30000001 + i % 2} for i in indices
                ]
            }
            if split == "test":
                labels[f"{name}_test.json"] = json.dumps(coco | annotations).encode()
                split, annotations = "test_stripped", {}
            devkit[f"decathlon-1.0/annotations/{name}_{split}.json"] = json.dumps(
                coco | annotations
            ).encode()
        archives[f"{name}.tar"] = make_tar(images, "w")
    files = {
        "decathlon-1.0-data.tar.gz": make_tar(archives),
        "decathlon-1.0-devkit.tar.gz": make_tar(devkit),
    }
    return MockDataset(files | {"labels_test.zip": make_zip(labels)}, split_sizes=THREE_SPLIT_SIZES)


def make_dtd():
    files = make_files("dtd/images/waffled{c}/waffled_{i:04}.jpg") | {
        "dtd/images/waffled0/.directory": b""
    }
    for split, indices in THREE_SPLIT_INDICES.items():
        files[f"dtd/labels/{split}1.txt"] = make_table("waffled{c}/waffled_{i:04}.jpg", indices)
        files[f"dtd/labels/{split}10.txt"] = make_table("waffled{c}/waffled_{i:04}.jpg")
    return MockDataset({"dtd-r1.0.1.tar.gz": make_tar(files)}, split_sizes=THREE_SPLIT_SIZES)


def make_gtsrb():
    train = {
        f"GTSRB/Final_Training/Images/0000{i % 2}/{i // 6:05}_{i:05}.ppm": make_image("PPM")
        for i in TRAIN_INDICES
    }
    test = make_files("GTSRB/Final_Test/Images/{i:05}.ppm", lambda: make_image("PPM"), TEST_INDICES)
    header = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\r\n"
    ground_truth = {
        "GT-final_test.csv": make_table("{i:05}.ppm;32;32;5;5;27;27;{c}\r", TEST_INDICES, header)
    }
    subsets = {"Training_Images": train, "Test_Images": test, "Test_GT": ground_truth}
    files = {f"GTSRB_Final_{subset}.zip": make_zip(members) for subset, members in subsets.items()}
    return MockDataset(files, split_sizes={"test": 6}, group_count=12)


def make_merced():
    files = make_files("UCMerced_LandUse/Images/land{c}/land{i:02}.tif", lambda: make_image("TIFF"))
    return MockDataset({"UCMerced_LandUse.zip": make_zip(files)})


def make_omniglot():
    return MockDataset(
        {
            f"images_{subset}.zip": make_zip(
                make_files(
                    f"images_{subset}/{alphabet}/character0{{c}}/0108_{{i}}.png",
                    lambda: make_image("PNG", "1"),
                    indices,
                )
            )
            for subset, alphabet, indices in [
                ("background", "Greek", TRAIN_INDICES),
                ("evaluation", "Angelic", TEST_INDICES),
            ]
        },
        class_count=4,
    )


def make_scenes():
    path = "room_{c}/Meeting Room {i}.JPG"
    archive = make_tar(make_files(f"Images/{path}", lambda: make_image("BMP")), "w")
    return MockDataset(
        {"indoorCVPR_09.tar": archive, "TestImages.txt": make_table(path, TEST_INDICES)},
        split_sizes={"test": 6},
    )


DATASET_BUILDERS = MEDICAL_DATASET_BUILDERS | {
    "cifar10": make_cifar10,
    "cifar100": make_cifar100,
    "mnist": make_mnist,
    "tiny-imagenet": make_tiny_imagenet,
    "stanford-dogs": make_stanford_dogs,
    "inaturalist": make_inaturalist,
    "plantvillage": make_plantvillage,
    "svhn": make_svhn,
    "eurosat": make_eurosat,
    "caltech101": make_caltech101,
    "flowers102": make_flowers102,
    "food101": make_food101,
    "aircraft": make_aircraft,
    "cub": make_cub,
    "dtd": make_dtd,
    "gtsrb": make_gtsrb,
    "merced": make_merced,
    "omniglot": make_omniglot,
    "scenes": make_scenes,
    "fashion-mnist": make_mnist,
    "vgg-flowers": make_flowers102,
    "ucf101": make_decathlon,
    "daimlerpedcls": make_decathlon,
}


def make_mock_dataset(name):
    """Return the MockDataset for the catalog entry `name`."""
    return DATASET_BUILDERS[name]()
