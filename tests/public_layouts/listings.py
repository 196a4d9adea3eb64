"""CSV listings whose groups are in a column that `options` does not name, or in the paths."""

import itertools

from public_layouts.writer import Kind, define_layout

CHEXPERT_HEADER = (
    "Path,Sex,Age,Frontal/Lateral,AP/PA,No Finding,Enlarged Cardiomediastinum,Cardiomegaly,"
    "Lung Opacity,Lung Lesion,Edema,Consolidation,Pneumonia,Atelectasis,Pneumothorax,"
    "Pleural Effusion,Pleural Other,Fracture,Support Devices"
)

# Ids in a column


@define_layout(Kind.LISTING_COLUMN)
def write_ham10000(writer):
    """HAM10000: most values of `lesion_id` occur once, and the images are in two directories."""
    rng, rows = writer.rng, []
    numbers = rng.sample(range(24_306, 34_321), 150)
    for index, lesion in enumerate(rng.sample(range(7629), 60)):
        group, label = f"HAM_{lesion:07}", ("bkl", "nv", "mel", "bcc")[index // 15]
        attributes = (
            rng.choice(["histo", "follow_up", "consensus"]),
            float(rng.randrange(20, 90, 5)),
            rng.choice(["male", "female"]),
            rng.choice(["scalp", "ear", "face", "back", "trunk", "chest", "lower extremity"]),
        )
        for _ in range(rng.choice([1] * 9 + [2, 2, 3])):
            number = numbers.pop()
            part = 1 if number < 29_306 else 2
            path = f"HAM10000_images_part_{part}/ISIC_{number:07}.jpg"
            writer.add_image(path, group=group, label=label)
            rows.append((group, f"ISIC_{number:07}", label, *attributes))
    header = "lesion_id,image_id,dx,dx_type,age,sex,localization"
    listing = writer.save_listing("HAM10000_metadata.csv", header, rows)
    return {"images": listing, "columns": {"path": "image_id", "label": "dx"}}


@define_layout(Kind.LISTING_COLUMN)
def write_state_farm(writer):
    """State Farm's distracted drivers: each value of `subject` occurs in every class."""
    numbers, rows = writer.rng.sample(range(102_150), 120), []
    for driver, class_index in itertools.product(writer.sample_ids(10, 2, 82), range(4)):
        subject, label = f"p{driver:03}", f"c{class_index}"
        for _ in range(writer.rng.randint(2, 3)):
            name = f"img_{numbers.pop()}.jpg"
            writer.add_image(f"imgs/train/{label}/{name}", group=subject, label=label)
            rows.append((subject, label, name))
    listing = writer.save_listing("driver_imgs_list.csv", "subject,classname,img", rows)
    return {"images": listing, "columns": {"path": "img", "label": "classname"}}


@define_layout(Kind.LISTING_COLUMN)
def write_iwildcam_2019(writer):
    """iWildCam 2019: the sequences (`seq_id`) are nested in camera traps (`location`).

    The group is the camera trap, by which the competition splits its data.
    """
    rng, rows = writer.rng, []
    for location in writer.sample_ids(10, 0, 140):
        owner = rng.choice(["Owner A", "Owner B"])
        for _ in range(rng.randint(2, 4)):
            sequence = f"6f{writer.generate_hex(6)}-5567-11e8-{writer.generate_hex(4)}-dca9047ef277"
            label, frame_count = rng.choice([0, 1, 19]), rng.choice([1, 3, 3, 3])
            minute = (
                f"2012-{rng.randint(1, 12):02}-{rng.randint(1, 28):02} {rng.randint(10, 23)}:48"
            )
            for frame in range(1, frame_count + 1):
                image_id = f"59{writer.generate_hex(6)}-23d2-11e8-a6a3-ec086b02610b"
                writer.add_image(f"train_images/{image_id}.jpg", group=location, label=label)
                image_fields = (label, f"{minute}:{40 + frame}", f"{image_id}.jpg", frame, image_id)
                rows.append((*image_fields, location, owner, sequence, frame_count, 1024, 747))
    rng.shuffle(rows)
    header = (
        "category_id,date_captured,file_name,frame_num,id,location,rights_holder,seq_id,"
        "seq_num_frames,width,height"
    )
    listing = writer.save_listing("train.csv", header, rows)
    return {"images": listing, "columns": {"path": "file_name", "label": "category_id"}}


@define_layout(Kind.LISTING_COLUMN)
def write_isic_2020(writer):
    """SIIM-ISIC 2020: the rows are sorted by image, so a patient's rows are not adjacent."""
    rng, rows = writer.rng, []
    numbers = rng.sample(range(15_719, 9_999_999), 140)
    for patient in writer.sample_ids(14, 10_000, 9_999_999):
        group, sex = f"IP_{patient:07}", rng.choice(["male", "female"])
        age = float(rng.randrange(30, 80, 5))
        for _ in range(rng.randint(3, 10)):
            name, target = f"ISIC_{numbers.pop():07}", int(rng.random() < 0.25)
            site = rng.choice(["head/neck", "torso", "upper extremity", "lower extremity"])
            diagnosis = ("melanoma", "malignant") if target else ("unknown", "benign")
            writer.add_image(f"jpeg/train/{name}.jpg", group=group, label=target)
            rows.append((name, group, sex, age, site, *diagnosis, target))
    header = (
        "image_name,patient_id,sex,age_approx,anatom_site_general_challenge,diagnosis,"
        "benign_malignant,target"
    )
    listing = writer.save_listing("train.csv", header, sorted(rows))
    return {"images": listing, "columns": {"path": "image_name", "label": "target"}}


# Ids in the paths


def _write_chexpert(writer, path_prefix):
    """Write CheXpert's train.csv with `path_prefix` before each path, and return the options."""
    rng, rows = writer.rng, []
    for patient in range(1, 25):
        sex, age = rng.choice(["Female", "Male"]), rng.randint(20, 90)
        for study in range(1, rng.choice([1, 1, 2, 3, 4]) + 1):
            findings = rng.choices(["", "", "", "1.0", "0.0", "-1.0"], k=14)
            findings[10] = label = rng.choice(["0.0", "1.0"])  # the column Pleural Effusion
            for index, view in enumerate(("Frontal", "Lateral")[: rng.choice([1, 1, 2])], start=1):
                path = f"train/patient{patient:05}/study{study}/view{index}_{view.lower()}.jpg"
                truth = {"group": patient, "label": label}
                writer.add_image(f"CheXpert-v1.0-small/{path}", gray=True, **truth)
                projection = rng.choice(["AP", "PA"]) if view == "Frontal" else ""
                rows.append((path_prefix + path, sex, age, view, projection, *findings))
    listing = writer.save_listing("CheXpert-v1.0-small/train.csv", CHEXPERT_HEADER, rows)
    return {"images": listing, "columns": {"label": "Pleural Effusion"}}


@define_layout(Kind.LISTING_PATHS)
def write_chexpert(writer):
    """CheXpert: each path starts with the name of the listing's own directory."""
    return _write_chexpert(writer, path_prefix="CheXpert-v1.0-small/")


@define_layout(Kind.LISTING_PATHS)
def write_chexpert_relative(writer):
    """CheXpert, with paths that are relative to the listing's directory."""
    return _write_chexpert(writer, path_prefix="")


@define_layout(Kind.LISTING_PATHS)
def write_mura(writer):
    """MURA's train_image_paths.csv, which has one column, with a header row added.

    Each path starts with the listing's own directory. A patient may occur under two body parts.
    """
    rng, paths = writer.rng, []
    for patient in writer.sample_ids(18, 1, 11_185):
        for part in rng.sample(["SHOULDER", "WRIST", "ELBOW"], rng.choice([1, 1, 2])):
            for study in range(1, rng.choice([1, 1, 1, 2]) + 1):
                study_name = f"study{study}_{rng.choice(['positive', 'negative'])}"
                parent = f"MURA-v1.1/train/XR_{part}/patient{patient:05}/{study_name}"
                for index in range(1, rng.randint(2, 3) + 1):
                    paths.append(f"{parent}/image{index}.png")
                    writer.add_image(paths[-1], gray=True, group=patient)
    rows = [(path,) for path in sorted(paths)]
    return {"images": writer.save_listing("MURA-v1.1/train_image_paths.csv", "path", rows)}


@define_layout(Kind.LISTING_PATHS)
def write_mimic_cxr(writer):
    """MIMIC-CXR-JPG's paths, files/{shard}/{patient}/{study}, in a user's `path,label` listing."""
    rng, rows = writer.rng, []
    for patient in writer.sample_ids(20, 10_000_032, 20_000_000):
        for study in writer.sample_ids(rng.choice([1, 1, 2, 3, 4]), 50_000_000, 60_000_000):
            label = rng.choice(["No Finding", "Pneumonia"])
            for _ in range(rng.randint(1, 2)):
                stem = "-".join(writer.generate_hex(8) for _ in range(5))
                path = f"files/p{patient // 1_000_000}/p{patient}/s{study}/{stem}.jpg"
                writer.add_image(path, gray=True, group=patient, label=label)
                rows.append((path, label))
    return {"images": writer.save_listing("labels.csv", "path,label", rows)}
