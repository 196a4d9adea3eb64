"""The summary of a preprocessed dataset and its text forms. It contains no file or patient name."""

from collections.abc import Iterator

from pydantic import Field

from rotsig.errors import format_count, format_list
from rotsig.settings.fields import FrozenModel

# The minimum fraction of foreground area that resizing must retain: in total, and per mask on
# average.
_MIN_TOTAL_RETENTION = 0.8
_MIN_MEAN_RETENTION = 0.6


class MaskSummary(FrozenModel):
    """Statistics of a dataset's masks.

    Attributes:
        foreground: The mean foreground fraction before resizing.
        ids: The first few label ids that occur in the masks.
        chosen: The ids selected by the `foreground` setting; empty means every positive id.
        kept_in_all: The fraction of the total foreground area that resizing retains.
        kept_of_each: The mean over masks of the fraction that resizing retains.
        emptied: The number of nonempty masks that are empty after resizing.
    """

    foreground: float
    ids: tuple[str, ...]
    chosen: tuple[str, ...]
    kept_in_all: float
    kept_of_each: float
    emptied: int


class SplitSummary(FrozenModel):
    """The image counts of one seed's split, and the group and class counts of its test set.

    Attributes:
        is_declared: Whether the test set is one that the source declares.
        leaking: The number of images that are unused because their group is in a later set.
    """

    seed: int
    train: int
    test: int
    test_groups: int
    test_classes: int
    is_declared: bool = Field(False, exclude_if=lambda value: not value)
    leaking: int = Field(0, exclude_if=lambda value: not value)


class DatasetSummary(FrozenModel):
    """A description of a preprocessed dataset, for the user to verify.

    Attributes:
        images: The number of images selected. The statistics describe these images.
        available: The number of images in the source.
        classes_from: Where the labels come from.
        groups_from: Where the groups come from; empty if the source declares none.
        copies: The number of groups that copies of an image merged into others.
        smallest: The (width, height) of the smallest image before resizing.
        largest: The (width, height) of the largest image before resizing.
        size: The side length in pixels after resizing.
        whole: Whether images are letterboxed instead of center-cropped.
        scale: How the stored values were converted to 8 bits.
        left_out: The number of excluded files or images, keyed by reason.
    """

    images: int
    available: int
    classes: int
    classes_from: str
    unlabelled: int
    groups: int
    groups_from: str
    smallest: tuple[int, int]
    largest: tuple[int, int]
    size: int
    channels: int
    whole: bool
    scale: str
    masks: MaskSummary | None
    left_out: dict[str, int]
    splits: tuple[SplitSummary, ...] = ()
    citation: str = ""
    copies: int = Field(0, exclude_if=lambda value: not value)

    @property
    def has_groups(self) -> bool:
        """Whether any two images share a group."""
        return self.groups < self.images

    def describe_mask_shrinkage(self) -> str:
        """Return a message if resizing retains too little foreground to train on, or else ''."""
        masks = self.masks
        if not masks or (
            masks.kept_in_all >= _MIN_TOTAL_RETENTION and masks.kept_of_each >= _MIN_MEAN_RETENTION
        ):
            return ""
        return (
            f"Resizing from {self._format_original_sizes()} to {self.size} px leaves only "
            f"{min(masks.kept_in_all, masks.kept_of_each):.0%} of the masks, which are too thin or "
            "small for that size. Raise image_size, or cut the images into tiles."
        )

    def brief(self) -> str:
        """Return the summary as one line of text."""
        phrases = [self._format_image_count(), f"{self.classes or 'no'} classes"]
        phrases += [format_count(self.groups, "group")] * self.has_groups
        phrases += [f"masks with {self.masks.foreground:.0%} foreground"] if self.masks else []
        exclusions = f" Left out: {self._format_exclusions()}." * bool(self.left_out)
        resizing = f"resized from {self._format_original_sizes()} to {self.size} px"
        return f"{', '.join(phrases)}; {resizing}.{exclusions}"

    def format_rows(self) -> Iterator[tuple[str, str]]:
        """Yield a (title, text) table row for each property that a user should verify."""
        yield "Images", self._format_image_count()
        unlabeled = f"; {format_count(self.unlabelled, 'image')} without one"
        unlabeled *= bool(self.unlabelled)
        source = f", from {self.classes_from}" * bool(self.classes_from)
        yield "Classes", f"{self.classes}{source}{unlabeled}" if self.classes else "none"
        yield "Groups", self._format_groups()
        yield "Masks", self._format_masks()
        crop_mode = "whole, between black bars" if self.whole else "the central square"
        channels = format_count(self.channels, "channel")
        output_size = f"{self.size} x {self.size} px ({crop_mode}), {channels}"
        yield "Sizes", f"from {self._format_original_sizes()} to {output_size}"
        yield "Intensity", self.scale
        yield from self._format_split_rows()
        yield "Left out", self._format_exclusions() or "nothing"

    def _format_groups(self) -> str:
        """Return the text of the "Groups" row: their number, and what they were inferred from."""
        if not self.has_groups:
            source = f"no two images share one, according to {self.groups_from}"
            return source if self.groups_from else "none; each image is split on its own"
        sources = [self.groups_from] * bool(self.groups_from)
        sources += ["copies of the same image"] * bool(self.copies or not sources)
        return (
            f"{self.groups:,}, from {' and '.join(sources)}; none is in both training and testing"
        )

    def _format_split_rows(self) -> Iterator[tuple[str, str]]:
        """Yield a row for each seed's split, and one for images that the declared split leaks."""
        for split in self.splits:
            test_set = format_count(split.test, "image")
            if self.has_groups:
                test_set += f" from {format_count(split.test_groups, 'group')}"
            if self.classes:
                test_set += f", in {split.test_classes} of {self.classes} classes"
            test_set += " (the declared split)" * split.is_declared
            yield f"Seed {split.seed}", f"trains on {split.train:,} images, and tests on {test_set}"
        if self.splits and (leaking_count := self.splits[0].leaking):
            images = format_count(leaking_count, "image")
            yield "Unused", f"{images} whose group also has images in a held-out split"

    def _format_image_count(self) -> str:
        return (
            f"{self.images:,} of " * (self.images < self.available) + f"{self.available:,} images"
        )

    def _format_masks(self) -> str:
        """Return the text of the "Masks" row: the count, foreground fraction and label ids."""
        if not (masks := self.masks):
            return "none"
        selection = f"the ids {format_list(masks.chosen)}" if masks.chosen else "every id but 0"
        emptied = f"; {masks.emptied} are too small to show at this size" * bool(masks.emptied)
        return (
            f"{self.images:,}, with {masks.foreground:.0%} foreground ({selection}; they hold "
            f"{', '.join(masks.ids)}){emptied}"
        )

    def _format_original_sizes(self) -> str:
        """Return the range of image sizes before resizing, as in "between 8 x 8 and 9 x 9 px"."""
        sizes = dict.fromkeys(
            f"{width} x {height}" for width, height in (self.smallest, self.largest)
        )
        return f"{'between ' * (len(sizes) > 1)}{' and '.join(sizes)} px"

    def _format_exclusions(self) -> str:
        return "; ".join(f"{reason} ({count:,})" for reason, count in self.left_out.items())
