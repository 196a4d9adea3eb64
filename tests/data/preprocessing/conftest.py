"""The fixture that preprocesses a local source end to end."""

import pytest

from rotsig.config.loading import load_settings
from rotsig.data.preprocessed import PreprocessingConfig, load_preprocessed_dataset
from rotsig.data.preprocessing.writer import preprocess_dataset
from rotsig.data.sources import resolve_source


@pytest.fixture
def load_dataset(tmp_path_factory):
    """A function that preprocesses a local source to 32 px and returns its arrays."""

    def preprocess_source(images, masks=None, max_images=None):
        source_config = {"images": str(images), "masks": masks and str(masks)}
        dataset_index = resolve_source(
            "local", load_settings({"datasets": {"local": source_config}})
        ).build_index()
        directory = tmp_path_factory.mktemp("prepared")
        preprocess_dataset(
            dataset_index, PreprocessingConfig(image_size=32, max_images=max_images), directory
        )
        return load_preprocessed_dataset(directory)

    return preprocess_source
