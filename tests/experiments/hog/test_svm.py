"""The HoG SVM, compared with scikit-image's descriptors and scikit-learn's grid search."""

import numpy as np
import pytest
import torch
from skimage.feature import hog
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.svm import SVC
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import rotate

from rotsig.data.preprocessed import PreprocessedDataset
from rotsig.data.splits import split_by_group
from rotsig.experiments.hog.svm import SVM_PARAMETER_GRID, HogSvm
from study_harness import get_first_cell, make_photo_tiles

IMAGES = make_photo_tiles(100)
GROUPS = np.arange(100) // 2


@pytest.fixture(scope="module")
def hog_svm():
    dataset = PreprocessedDataset(IMAGES, None, GROUPS * 0, GROUPS, GROUPS * 0)
    return HogSvm(get_first_cell("hog").recipe, dataset)


@pytest.mark.parametrize("seed", range(3))
def test_accuracy_is_exactly_one_half_at_angle_0(hog_svm, seed):
    assert hog_svm.evaluate(seed, 0)["accuracy"] == hog_svm.evaluate(seed, 360)["accuracy"] == 0.5


@pytest.mark.parametrize("angle", [4, 30, 90])
def test_accuracy_equals_reference_hog_and_grid_search(hog_svm, angle):
    def compute_features_and_labels(indices):
        """Return HoG descriptors of the upright (label 0) and rotated (label 1) images."""
        upright = torch.from_numpy(IMAGES[indices]).permute(0, 3, 1, 2).float()
        rotated = (
            upright.rot90(1, (2, 3))
            if angle == 90
            else rotate(upright, angle, InterpolationMode.BILINEAR)
        )
        gray_images = (torch.cat([upright, rotated]).mean(dim=1) / 255).numpy()
        return [hog(image, 9, (8, 8), (1, 1)) for image in gray_images], np.repeat(
            [0, 1], len(indices)
        )

    train, test = split_by_group(GROUPS, [0.2], 0)
    search = GridSearchCV(SVC(), SVM_PARAMETER_GRID, cv=GroupKFold(5))
    search.fit(*compute_features_and_labels(train), groups=np.tile(GROUPS[train], 2))
    metrics = hog_svm.evaluate(0, angle)
    assert metrics["accuracy"] == pytest.approx(search.score(*compute_features_and_labels(test)))
    assert {"C": metrics["svm_C"], "gamma": metrics["svm_gamma"]} == search.best_params_
