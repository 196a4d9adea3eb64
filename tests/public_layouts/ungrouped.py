"""Layouts without groups, whose names or columns have repeating values that resemble group ids."""

import itertools
from datetime import datetime, timedelta

from public_layouts.writer import Kind, define_layout

SYNSETS = (1440764, 1443537, 1484850, 1491361, 1494475, 1496331, 1498041, 1514668, 1514859, 1518878)

# File names


@define_layout(Kind.NO_GROUPS)
def write_imagenet(writer):
    """ImageNet's train directory: each name starts with its class's synset id."""
    for label in (f"n{number:08}" for number in SYNSETS):
        for number in writer.sample_ids(8, 2, 15_000):
            writer.add_image(f"train/{label}/{label}_{number}.JPEG", label=label)
    return {"images": writer.directory / "train"}


@define_layout(Kind.NO_GROUPS)
def write_cub200(writer):
    """CUB-200-2011: a species, a counter that repeats across species, and a unique number."""
    labels = (
        "001.Black_footed_Albatross",
        "002.Laysan_Albatross",
        "003.Sooty_Albatross",
        "011.Rusty_Blackbird",
        "025.Pelagic_Cormorant",
        "199.Winter_Wren",
    )
    numbers = iter(writer.sample_ids(120, 18, 200_000))
    for label in labels:
        for counter in writer.rng.sample(range(1, 40), 20):
            name = f"{label[4:].title()}_{counter:04}_{next(numbers)}.jpg"
            writer.add_image(f"images/{label}/{name}", label=label)
    return {"images": writer.directory / "images"}


@define_layout(Kind.NO_GROUPS)
def write_caltech256(writer):
    """Caltech-256: `{class number}_{counter}`, with the same counters in every class."""
    names = "ak47 american-flag backpack baseball-bat baseball-glove basketball-hoop bat bathtub"
    for (class_number, name), counter in itertools.product(
        enumerate(names.split(), start=1), range(1, 11)
    ):
        label = f"{class_number:03}.{name}"
        writer.add_image(f"{label}/{class_number:03}_{counter:04}.jpg", label=label)
    return {"images": writer.directory}


@define_layout(Kind.NO_GROUPS)
def write_flower_photos(writer):
    """TensorFlow's flower_photos: Flickr ids, with an optional size suffix."""
    for label in ("daisy", "dandelion", "roses", "sunflowers", "tulips"):
        for number in writer.sample_ids(14, 5_000_000, 20_000_000_000):
            suffix = writer.rng.choice(["", "_n", "_m"])
            writer.add_image(f"{label}/{number}_{writer.generate_hex(10)}{suffix}.jpg", label=label)
    writer.save_text("LICENSE.txt", "Synthetic images.\n")
    return {"images": writer.directory}


@define_layout(Kind.NO_GROUPS)
def write_dogs_vs_cats(writer):
    """The train directory of Dogs vs. Cats: cat.7 and dog.7 are unrelated."""
    for animal, index in itertools.product(("cat", "dog"), range(40)):
        writer.add_image(f"train/{animal}.{index}.jpg")
    return {"images": writer.directory / "train"}


@define_layout(Kind.NO_GROUPS)
def write_oxford_pets(writer):
    """Oxford-IIIT Pet: one directory of `{breed}_{counter}`, where the breed is not a group."""
    breeds = "Abyssinian Bengal Birman Bombay British_Shorthair Maine_Coon beagle boxer pug samoyed"
    for breed in breeds.split():
        for number in writer.sample_ids(12, 1, 16):
            writer.add_image(f"images/{breed}_{number}.jpg")
    return {"images": writer.directory / "images"}


@define_layout(Kind.NO_GROUPS)
def write_coco2014(writer):
    """COCO's train2014 directory: a constant prefix and a zero-padded id."""
    for number in writer.sample_ids(70, 9, 600):
        writer.add_image(f"train2014/COCO_train2014_{number:012}.jpg")
    return {"images": writer.directory / "train2014"}


@define_layout(Kind.NO_GROUPS)
def write_places365(writer):
    """Places365: class directories under their initials, with the same counters in every class."""
    labels = ("airfield", "alley", "aquarium", "badlands", "beach", "campus", "canyon", "castle")
    for label, number in itertools.product(labels, range(1, 10)):
        writer.add_image(f"data_256/{label[0]}/{label}/{number:08}.jpg", label=label)
    return {"images": writer.directory / "data_256"}


@define_layout(Kind.NO_GROUPS)
def write_pascal_voc(writer):
    """PASCAL VOC 2012's JPEGImages: `{year}_{counter}`."""
    for year, count in {2007: 6, 2008: 24, 2009: 20, 2010: 22, 2011: 22, 2012: 16}.items():
        for number in writer.sample_ids(count, 1, 2 * count):
            writer.add_image(f"JPEGImages/{year}_{number:06}.jpg")
    return {"images": writer.directory / "JPEGImages"}


@define_layout(Kind.NO_GROUPS)
def write_android_camera(writer):
    """An Android camera's `IMG_{date}_{time}`: unrelated photographs from ten dates."""
    for day in writer.sample_ids(10, 0, 200):
        for second in writer.sample_ids(writer.rng.randint(4, 11), 8 * 3600, 20 * 3600):
            timestamp = datetime(2019, 3, 1) + timedelta(days=day, seconds=second)
            label = writer.rng.choice(["cracked", "intact", "stained"])
            writer.add_image(f"{label}/IMG_{timestamp:%Y%m%d_%H%M%S}.jpg", label=label)
    return {"images": writer.directory}


@define_layout(Kind.NO_GROUPS)
def write_whatsapp(writer):
    """WhatsApp's `IMG-{date}-WA{counter}`: unrelated images, whose counter restarts each day."""
    for day in writer.sample_ids(12, 0, 300):
        date = datetime(2024, 1, 1) + timedelta(days=day)
        for counter in range(writer.rng.randint(2, 10)):
            label = writer.rng.choice(["healthy", "diseased"])
            writer.add_image(f"{label}/IMG-{date:%Y%m%d}-WA{counter:04}.jpg", label=label)
    return {"images": writer.directory}


@define_layout(Kind.NO_GROUPS)
def write_parenthesized_counters(writer):
    """Brain Tumor Classification (MRI): names from Windows' batch rename, such as `gg (12).jpg`.

    The data set declares no patients.
    """
    stems = {"glioma_tumor": "gg", "meningioma_tumor": "m", "no_tumor": "image"}
    for (label, stem), number in itertools.product(stems.items(), range(1, 25)):
        writer.add_image(f"Training/{label}/{stem} ({number}).jpg", gray=True, label=label)
    return {"images": writer.directory / "Training"}


@define_layout(Kind.NO_GROUPS)
def write_nct_crc(writer):
    """NCT-CRC-HE-100K: a class code and eight random letters, with no slide id."""
    labels = ("ADI", "BACK", "DEB", "LYM", "MUC", "MUS", "NORM", "STR", "TUM")
    for label, _ in itertools.product(labels, range(9)):
        code = writer.generate_letters(8, "ACDEFGHIKLMNPQRSTVWY")
        writer.add_image(f"{label}/{label}-{code}.tif", label=label)
    return {"images": writer.directory}


@define_layout(Kind.NO_GROUPS)
def write_isic_names(writer):
    """ISIC 2019's images in class directories: `ISIC_{id}`, some with the suffix `_downsampled`."""
    for number in writer.sample_ids(20, 12_000, 16_000) + writer.sample_ids(50, 24_306, 24_500):
        label = writer.rng.choice(["BCC", "MEL", "NV"])
        suffix = "_downsampled" if number < 16_000 else ""
        writer.add_image(f"{label}/ISIC_{number:07}{suffix}.jpg", label=label)
    return {"images": writer.directory}


@define_layout(Kind.NO_GROUPS)
def write_utkface(writer):
    """UTKFace: `{age}_{gender}_{race}_{timestamp}`, where the first three fields repeat."""
    rng = writer.rng
    for millisecond in writer.sample_ids(110, 0, 30 * 86_400_000):
        timestamp = f"{datetime(2016, 12, 19) + timedelta(milliseconds=millisecond):%Y%m%d%H%M%S%f}"
        age = rng.choice([1, 26, rng.randint(20, 40), rng.randint(1, 90)])
        name = f"{age}_{rng.randrange(2)}_{rng.randrange(5)}_{timestamp[:-3]}.jpg.chip.jpg"
        writer.add_image(f"UTKFace/{name}")
    return {"images": writer.directory / "UTKFace"}


# Listing columns


@define_layout(Kind.NO_GROUPS)
def write_fairface(writer):
    """FairFace's validation listing: `age` has nine ranges, and `race` has seven values."""
    rng, rows = writer.rng, []
    ages = ("0-2", "3-9", *(f"{start}-{start + 9}" for start in range(10, 70, 10)), "more than 70")
    races = "White,Black,Latino_Hispanic,East Asian,Southeast Asian,Indian,Middle Eastern"
    for number in range(1, 91):
        path, label = f"val/{number}.jpg", rng.choice(["Male", "Female"])
        writer.add_image(path, label=label)
        rows.append((path, rng.choice(ages), label, rng.choice(races.split(",")), number % 3 == 0))
    header = "file,age,gender,race,service_test"
    listing = writer.save_listing("fairface_label_val.csv", header, rows)
    return {"images": listing, "columns": {"path": "file", "label": "gender"}}


@define_layout(Kind.NO_GROUPS)
def write_rsna_bone_age(writer):
    """RSNA Pediatric Bone Age: `boneage`, in months, has repeating integers."""
    rows = []
    for number in writer.sample_ids(90, 1377, 1480):
        is_male = writer.rng.random() < 0.5
        writer.add_image(f"boneage-training-dataset/{number}.png", gray=True, label=is_male)
        rows.append((number, writer.rng.choice([42, 82, 94, 106, *range(60, 193, 12)]), is_male))
    listing = writer.save_listing("boneage-training-dataset.csv", "id,boneage,male", rows)
    return {"images": listing, "columns": {"path": "id", "label": "male"}}


@define_layout(Kind.NO_GROUPS)
def write_gtsrb_test_listing(writer):
    """GTSRB's Test.csv: sizes and box coordinates are repeating integers, and no track is given."""
    rng, rows = writer.rng, []
    for index in range(100):
        path, label, width = (
            f"Test/{index:05}.png",
            rng.choice([1, 11, 16, 38]),
            rng.randint(27, 55),
        )
        height = width + rng.randint(-2, 2)
        writer.add_image(path, label=label)
        box = (rng.randint(5, 6), rng.randint(5, 6), width - 5, height - 5)
        rows.append((width, height, *box, label, path))
    header = "Width,Height,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,ClassId,Path"
    listing = writer.save_listing("Test.csv", header, rows)
    return {"images": listing, "columns": {"label": "ClassId"}}


@define_layout(Kind.NO_GROUPS)
def write_detection_listing(writer):
    """The TensorFlow object detection CSV format, with one box per image and common image sizes."""
    rng, rows = writer.rng, []
    widths = (259, 275, 300, 480, 500, 600, 640, 800, 960, 1024, 1280)
    for number in range(1, 81):
        label, width = rng.choice(["raccoon", "squirrel"]), rng.choice(widths)
        height, name = width * 3 // 4, f"{label}-{number}.jpg"
        writer.add_image(f"images/{name}", label=label)
        left, top, right_margin, bottom_margin = (rng.randint(1, 80) for _ in range(4))
        rows.append(
            (name, width, height, label, left, top, width - right_margin, height - bottom_margin)
        )
    header = "filename,width,height,class,xmin,ymin,xmax,ymax"
    return {"images": writer.save_listing("labels.csv", header, rows)}
