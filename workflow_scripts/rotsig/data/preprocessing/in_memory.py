"""Preprocessing of a source into memory, for inspection outside a study."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rotsig.data.items import DatasetIndex
from rotsig.data.preprocessed import (
    PreprocessedDataset,
    PreprocessingConfig,
    load_preprocessed_dataset,
)
from rotsig.data.preprocessing.writer import preprocess_dataset
from rotsig.data.splits import IndexArray
from rotsig.data.splitters import ADVICE_SPLITTER
from rotsig.data.summary import DatasetSummary


@dataclass(frozen=True)
class InMemoryDataset(PreprocessedDataset):
    """A preprocessed dataset whose arrays are in memory, with its summary."""

    summary: DatasetSummary

    def split_indices(self, seed: int) -> tuple[IndexArray, IndexArray]:
        """Return the training and the test indices that `rotsig advise` uses with `seed`."""
        train_indices, test_indices = ADVICE_SPLITTER(self, seed)
        return train_indices, test_indices


def preprocess_in_memory(
    dataset_index: DatasetIndex, config: PreprocessingConfig
) -> InMemoryDataset:
    """Preprocess `dataset_index` in a temporary directory, and return copies of the arrays."""
    with tempfile.TemporaryDirectory() as directory:
        summary = preprocess_dataset(dataset_index, config, Path(directory)).summary
        memory_mapped = load_preprocessed_dataset(Path(directory))
        assert summary
        arrays = {
            name: np.array(value) if isinstance(value, np.ndarray) else value
            for name, value in vars(memory_mapped).items()
        }
        return InMemoryDataset(**arrays, summary=summary)  # type: ignore[arg-type]
