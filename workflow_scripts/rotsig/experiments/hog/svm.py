"""An SVM that classifies images as upright or rotated from their HoG descriptors."""

from functools import lru_cache
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from skimage.feature import hog
from sklearn import config_context
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import GroupKFold
from sklearn.svm import SVC

from rotsig.data.preprocessed import PreprocessedDataset
from rotsig.data.splitters import TRAIN_TEST_SPLITTER
from rotsig.errors import RotsigError
from rotsig.experiments.hog import MAX_HOG_IMAGES, HogTrialConfig
from rotsig.profiling import UNLIMITED, StepBudget
from rotsig.store.cells import Measurements
from rotsig.transforms.rotation import RotatedView

HOG_CELLS_PER_SIDE, ORIENTATION_BIN_COUNT, FOLD_COUNT = 4, 9, 5
SVM_PARAMETER_GRID = {"C": [0.1, 1, 10, 100], "gamma": [0.01, 0.1, 1, 10]}


class HogSvm:
    """The evaluation context of a HoG cell, which caches the descriptors of two angles."""

    def __init__(
        self, recipe: HogTrialConfig, dataset: PreprocessedDataset, budget: StepBudget = UNLIMITED
    ) -> None:
        if len(dataset.images) > MAX_HOG_IMAGES:
            raise RotsigError(
                f"hog.max_images: the dataset has {len(dataset.images):,} images, but the SVM "
                f"accepts at most {MAX_HOG_IMAGES:,}. Set it to {MAX_HOG_IMAGES} or less."
            )
        self.dataset, self.groups, self.budget = dataset, dataset.groups, budget
        self.rotation_transform = RotatedView(
            torch.from_numpy(dataset.images), recipe.rotation, torch.zeros(1), torch.ones(1)
        )
        self.get_descriptors = lru_cache(maxsize=2)(self._compute_descriptors)

    def evaluate(self, seed: int, angle: float) -> Measurements:
        """Fit an SVM to classify images as upright or rotated by `angle` degrees.

        Return its test `accuracy` on the split of `seed`, and the selected `svm_C` and `svm_gamma`.
        """
        views = np.stack([self.get_descriptors(0.0), self.get_descriptors(angle)])
        train, test = TRAIN_TEST_SPLITTER(self.dataset, seed)
        # Both views of an image belong to the same split and the same cross-validation fold.
        features, labels = np.concatenate(views[:, train]), np.repeat([0, 1], len(train))
        parameters = select_svm_parameters(
            features, labels, np.tile(self.groups[train], 2), self.budget
        )
        svm = SVC(**parameters).fit(features, labels)
        is_correct = [svm.predict(view[test]) == label for label, view in enumerate(views)]
        return {
            "accuracy": float(np.mean(is_correct)),
            **{f"svm_{name}": value for name, value in parameters.items()},
        }

    def _compute_descriptors(self, angle: float) -> NDArray[np.float64]:
        """Return one row of HoG features per grayscale image, rotated by `angle` degrees."""
        self.rotation_transform.set_angle(angle)
        cell_shape = (self.rotation_transform.image_size // HOG_CELLS_PER_SIDE,) * 2
        return np.array(
            [
                hog(
                    gray_image,
                    ORIENTATION_BIN_COUNT,
                    pixels_per_cell=cell_shape,
                    cells_per_block=(1, 1),
                )
                for indices in torch.arange(len(self.groups)).split(8)
                for gray_image in (
                    self.rotation_transform.get_pixels(indices).mean(dim=3) / 255
                ).numpy()
            ],
            dtype=np.float64,
        )


def select_svm_parameters(
    features: NDArray, labels: NDArray, groups: NDArray, budget: StepBudget
) -> dict[str, float]:
    """Return the `C` and `gamma` of an RBF SVM with the best grouped cross-validation accuracy.

    The result equals GridSearchCV's, but each kernel matrix is computed once for all fits.
    """
    if (group_count := len(set(groups))) < 2:
        return {"C": 1, "gamma": 0.1}  # a single training group cannot be cross-validated
    squared_distances = euclidean_distances(features, squared=True)
    folds = list(GroupKFold(min(FOLD_COUNT, group_count)).split(features, labels, groups))
    scores = np.zeros((len(SVM_PARAMETER_GRID["C"]), len(SVM_PARAMETER_GRID["gamma"]), len(folds)))
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for gamma_index, gamma in enumerate(SVM_PARAMETER_GRID["gamma"]):
            kernel = np.exp(-gamma * squared_distances)
            for fold_index, (train, validation) in enumerate(budget.iterate(folds)):
                train_kernel = kernel[np.ix_(train, train)]
                validation_kernel = kernel[np.ix_(validation, train)]
                for c_index, c in enumerate(SVM_PARAMETER_GRID["C"]):
                    svm = SVC(C=c, kernel="precomputed").fit(train_kernel, labels[train])
                    predictions = svm.predict(validation_kernel)
                    scores[c_index, gamma_index, fold_index] = np.mean(
                        predictions == labels[validation]
                    )
    best_values = list(product(*SVM_PARAMETER_GRID.values()))[scores.mean(axis=2).argmax()]
    return dict(zip(SVM_PARAMETER_GRID, best_values, strict=True))
