"""`rotsig datasets`: the datasets that a config can name."""

from collections.abc import Iterator, Sequence

from rotsig.config.schema import Settings
from rotsig.data.catalog.builtin import BUILTIN_DATASETS
from rotsig.data.catalog.datasets import load_catalog
from rotsig.data.sources import describe_source, resolve_source

DATASET_COLUMNS = ("name", "images", "download", "access", "masks", "present")


def describe_datasets(settings: Settings) -> Iterator[Sequence[str]]:
    """Yield a row of `DATASET_COLUMNS` for each configured, built-in and catalog dataset."""
    for name in [*settings.datasets, *BUILTIN_DATASETS, *load_catalog()]:
        yield describe_source(resolve_source(name, settings), name)


def format_dataset_credits() -> Iterator[str]:
    """Yield a line with the citation and the license of each catalog dataset."""
    for entry in load_catalog().values():
        yield f"{entry.name}: {entry.citation}. Licence: {entry.licence}."
