"""Discovery of the images, masks, labels, groups and splits of a local dataset."""
