"""Layouts with a slide, patient or video id in each file name, or in a directory name."""

import itertools

from public_layouts.writer import Kind, define_layout

BREAKHIS_SUBTYPES = (
    ("benign", "adenosis", "A"),
    ("benign", "fibroadenoma", "F"),
    ("malignant", "ductal_carcinoma", "DC"),
    ("malignant", "lobular_carcinoma", "LC"),
)

# Ids in file names


@define_layout(Kind.FILE_NAME_IDS)
def write_kather_2016(writer):
    """Kather's colorectal textures: a hexadecimal counter, a slide, a region and coordinates.

    The group is the slide, which occurs in several classes.
    """
    counters = writer.rng.sample(range(0x1000, 0x18000), 150)
    positions = list(itertools.product((1, 151, 301, 451), repeat=2))
    for slide in range(1, 11):
        regions = writer.sample_ids(3, 1, 30)
        labels = writer.rng.sample(["01_TUMOR", "02_STROMA", "03_COMPLEX", "04_LYMPHO"], 3)
        for region, label in zip(regions, labels, strict=True):
            suffix = writer.rng.choice([f"_{region:03}"] * 4 + [f"_{region:03}b", "_copy", "c"])
            for row, column in writer.rng.sample(positions, writer.rng.randint(2, 5)):
                source = f"CRC-Prim-HE-{slide:02}{suffix}.tif"
                path = f"{label}/{counters.pop():X}_{source}_Row_{row}_Col_{column}.tif"
                writer.add_image(path, group=slide, label=label)
    return {"images": writer.directory}


def _generate_breakhis_images(writer):
    """Yield (subtype, patient, magnification, file name) for 16 patients of BreakHis."""
    for index, number in enumerate(writer.rng.sample(range(2500, 30_000), 16)):
        subtype = malignancy, _, code = BREAKHIS_SUBTYPES[index % 4]
        patient = f"14-{number}{writer.rng.choice(['', '', 'AB', 'CD', 'E'])}"
        for magnification in (40, 100, 200, 400):
            for counter in range(1, writer.rng.randint(1, 2) + 1):
                name = f"SOB_{malignancy[0].upper()}_{code}-{patient}-{magnification}-{counter:03}"
                yield subtype, patient, magnification, f"{name}.png"


@define_layout(Kind.FILE_NAME_IDS)
def write_breakhis_flattened(writer):
    """BreakHis' file names, with the files moved into benign/ and malignant/."""
    for (label, *_), patient, _, name in _generate_breakhis_images(writer):
        writer.add_image(f"{label}/{name}", group=patient, label=label)
    return {"images": writer.directory}


def _generate_idc_patches(writer):
    """Yield (patient, label, file name) for patches on a 50 px grid that the patients share."""
    positions = list(itertools.product(range(1001, 1451, 50), range(801, 1201, 50)))
    for patient in writer.sample_ids(12, 8863, 16_897):
        for index, (x, y) in enumerate(writer.rng.sample(positions, writer.rng.randint(6, 12))):
            label = int(index % 3 == 0)
            yield patient, label, f"{patient}_idx5_x{x}_y{y}_class{label}.png"


@define_layout(Kind.FILE_NAME_IDS)
def write_idc_flattened(writer):
    """The file names of the IDC breast histopathology patches, moved into 0/ and 1/."""
    for patient, label, name in _generate_idc_patches(writer):
        writer.add_image(f"{label}/{name}", group=patient, label=label)
    return {"images": writer.directory}


@define_layout(Kind.FILE_NAME_IDS)
def write_kermany_oct(writer):
    """The train directory of Kermany's retinal OCT: `{disease}-{patient}-{counter}`."""
    for index, patient in enumerate(writer.sample_ids(24, 10_000, 9_999_999)):
        label = ("CNV", "DME", "DRUSEN", "NORMAL")[index % 4]
        for counter in range(1, writer.rng.choice([1, 1, 2, 3, 4, 6, 11]) + 1):
            path = f"train/{label}/{label}-{patient}-{counter}.jpeg"
            writer.add_image(path, gray=True, group=patient, label=label)
    return {"images": writer.directory / "train"}


@define_layout(Kind.FILE_NAME_IDS)
def write_kermany_pneumonia(writer):
    """The train directory of Kermany's chest radiographs, with a pattern for each class."""
    counters = itertools.count(1)
    for person in writer.sample_ids(22, 1, 60):
        for _ in range(writer.rng.choice([1, 1, 2, 3, 4, 6])):
            cause = writer.rng.choice(["bacteria", "bacteria", "virus"])
            path = f"train/PNEUMONIA/person{person}_{cause}_{next(counters)}.jpeg"
            writer.add_image(path, gray=True, group=f"person{person}", label="PNEUMONIA")
    for index, number in enumerate(writer.sample_ids(24, 115, 1400)):
        patient = f"{'NORMAL2-' if index >= 10 else ''}IM-{number:04}"
        for suffix in ("", "-0001", "-0002") if index % 8 == 3 else ("",):
            path = f"train/NORMAL/{patient}-0001{suffix}.jpeg"
            writer.add_image(path, gray=True, group=patient, label="NORMAL")
    return {"images": writer.directory / "train"}


@define_layout(Kind.FILE_NAME_IDS)
def write_nih_malaria(writer):
    """NIH's malaria cells: a patient code, a photograph's timestamp and a cell counter.

    Infected patients have cells in both classes.
    """
    for index, number in enumerate(writer.sample_ids(12, 40, 190)):
        patient = f"C{index + 1}" if index < 2 else f"C{number}P{number - 39}"
        smear = "_thinF" if index < 2 else writer.rng.choice(["ThinF", "thinF", "_ThinF", "NThinF"])
        date, hour = f"2015{6 + index // 2:02}{writer.rng.randint(1, 28):02}", 10 + index % 7
        for minute in writer.sample_ids(writer.rng.randint(2, 4), 0, 60):
            timestamp = f"{date}_{hour}{minute:02}{writer.rng.randrange(60):02}"
            for cell in writer.sample_ids(writer.rng.randint(2, 4), 1, 220):
                label = "Parasitized" if index >= 4 and cell > 100 else "Uninfected"
                path = f"cell_images/{label}/{patient}{smear}_IMG_{timestamp}_cell_{cell}.png"
                writer.add_image(path, group=patient, label=label)
    return {"images": writer.directory / "cell_images"}


@define_layout(Kind.FILE_NAME_IDS)
def write_eyepacs(writer):
    """EyePACS' train directory: the left and right eye of each patient."""
    for patient, eye in itertools.product(writer.sample_ids(30, 10, 130), ("left", "right")):
        writer.add_image(f"train/{patient}_{eye}.jpeg", group=patient)
    return {"images": writer.directory / "train"}


@define_layout(Kind.FILE_NAME_IDS)
def write_cnmc(writer):
    """C-NMC 2019: `UID_{patient}_{image}_{cell}_{class}`; H11 and 11 are two patients."""
    for label, prefix in {"all": "", "hem": "H"}.items():
        for patient in [11, *writer.sample_ids(5, 12, 50)]:
            for image in range(1, writer.rng.randint(3, 5) + 1):
                for cell in range(1, writer.rng.randint(1, 3) + 1):
                    path = f"fold_0/{label}/UID_{prefix}{patient}_{image}_{cell}_{label}.bmp"
                    writer.add_image(path, group=f"{prefix}{patient}", label=label)
    return {"images": writer.directory / "fold_0"}


@define_layout(Kind.FILE_NAME_IDS)
def write_ucf101_frames(writer):
    """Frames of UCF101, `v_{class}_g{group}_c{clip}-{frame}`.

    The clips of one class and `g` number come from one video, which is the group.
    """
    labels = ("ApplyEyeMakeup", "Archery", "Biking")
    for label, video, clip, frame in itertools.product(labels, range(8, 12), (1, 2, 3), (1, 2, 3)):
        stem = f"v_{label}_g{video:02}"
        writer.add_image(f"{label}/{stem}_c{clip:02}-{frame:04}.jpg", group=stem, label=label)
    return {"images": writer.directory}


@define_layout(Kind.FILE_NAME_IDS)
def write_gtsrb_train(writer):
    """GTSRB's Train directory, `{class}_{track}_{frame}`. A track restarts at 0 in each class."""
    for label, track, frame in itertools.product((0, 1, 14, 20), range(4), range(8)):
        stem = f"{label:05}_{track:05}"
        writer.add_image(f"Train/{label}/{stem}_{frame:05}.png", group=stem, label=label)
    return {"images": writer.directory / "Train"}


# Ids in directory names


@define_layout(Kind.PATIENT_DIRECTORIES)
def write_breakhis(writer):
    """BreakHis: malignancy/SOB/subtype/patient/magnification. The label is the subtype."""
    for subtype, patient, magnification, name in _generate_breakhis_images(writer):
        malignancy, label, code = subtype
        parent = f"{malignancy}/SOB/{label}/SOB_{malignancy[0].upper()}_{code}_{patient}"
        writer.add_image(f"breast/{parent}/{magnification}X/{name}", group=patient, label=label)
    return {"images": writer.directory / "breast"}


@define_layout(Kind.PATIENT_DIRECTORIES)
def write_aml_cytomorphology(writer):
    """AML-Cytomorphology_MLL_Helmholtz: patient directories of three letters, without digits."""
    for label in ("CBFB_MYH11", "NPM1", "PML_RARA", "RUNX1_RUNX1T1", "control"):
        for _ in range(writer.rng.randint(3, 5)):
            patient = writer.generate_letters(3)
            for index in range(writer.rng.randint(4, 6)):
                writer.add_image(f"{label}/{patient}/image_{index}.tif", group=patient, label=label)
    return {"images": writer.directory}


@define_layout(Kind.PATIENT_DIRECTORIES)
def write_cov19_ct_db(writer):
    """The train directory of COV19-CT-DB. The scan counter restarts in each class."""
    for label, scan in itertools.product(("covid", "non-covid"), range(7)):
        parent = f"{label}/ct_scan_{scan}"
        for index in range(writer.rng.randint(4, 9)):
            writer.add_image(f"train/{parent}/{index}.jpg", gray=True, group=parent, label=label)
    return {"images": writer.directory / "train"}


@define_layout(Kind.PATIENT_DIRECTORIES)
def write_idc(writer):
    """The IDC breast histopathology patches as published: class directories inside patients."""
    for patient, label, name in _generate_idc_patches(writer):
        writer.add_image(f"{patient}/{label}/{name}", group=patient, label=label)
    return {"images": writer.directory}


@define_layout(Kind.PATIENT_DIRECTORIES)
def write_camelyon17_wilds(writer):
    """The patches of CAMELYON17-WILDS, without classes. A patient has up to three directories."""
    positions = list(itertools.product(range(3200, 3840, 32), range(19_648, 20_288, 32)))
    for patient in writer.sample_ids(10, 4, 100):
        for node in writer.sample_ids(writer.rng.choice([1, 1, 2, 3]), 0, 5):
            slide = f"patient_{patient:03}_node_{node}"
            for x, y in writer.rng.sample(positions, 5):
                writer.add_image(f"patches/{slide}/patch_{slide}_x_{x}_y_{y}.png", group=patient)
    return {"images": writer.directory / "patches"}
