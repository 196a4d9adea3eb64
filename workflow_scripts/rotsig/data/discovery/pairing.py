"""Pairing of masks with images by the ID in their file names."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import takewhile

from rotsig.data.id_words import split_words
from rotsig.data.scan import split_extension

Tokens = tuple[str, ...]

_TOKEN_PATTERN = re.compile(r"[^\W_]+")


def get_stem(name: str) -> str:
    """Return the base name without its extension. A numeric suffix, as in a DICOM UID, is kept."""
    stem, extension = split_extension(name.rpartition("/")[2])
    return stem + extension if extension[1:].isdigit() else stem


def tokenize_name(text: str) -> Tokens:
    """Split `text` into case-folded alphanumeric tokens."""
    return tuple(_TOKEN_PATTERN.findall(text.casefold()))


def tokenize_subwords(text: str) -> Tokens:
    """Split `text` at punctuation, digit boundaries and capitals, case-folding each token.

    Numbers lose their leading zeros: 'leftMask007' becomes ('left', 'mask', '7').
    """
    return tuple(word.lstrip("0") or "0" if word.isdigit() else word for word in split_words(text))


def match_masks_to_images(
    image_names: Sequence[str], mask_names: Sequence[str]
) -> dict[str, list[str]]:
    """Map each mask name to the image names that match it best: none, one, or several if tied.

    The strategies are tried from strictest to loosest, and each mask uses the first that matches.
    """
    matches: dict[str, list[str]] = {mask: [] for mask in mask_names}
    get_directory_key = _make_directory_key_function(image_names, mask_names)
    for tokenize, ignore_role_tokens in _MATCHING_STRATEGIES:
        if not (unmatched_masks := [mask for mask in mask_names if not matches[mask]]):
            break
        image_tokens, mask_tokens = (
            {name: tokenize(name) for name in names} for names in (image_names, mask_names)
        )
        image_counts, mask_counts = map(_count_tokens, (image_tokens, mask_tokens))
        role_tokens = set[str]()
        if ignore_role_tokens:
            role_tokens = _find_role_tokens(image_counts, mask_counts, len(image_names))
            role_tokens |= _find_role_tokens(mask_counts, image_counts, len(mask_names))
            if tokenize is not _tokenize_path:
                image_tokens = _strip_common_suffix(image_tokens)
        images_by_id: dict[Tokens, dict[Tokens, list[str]]] = defaultdict(lambda: defaultdict(list))
        for image, tokens in image_tokens.items():
            image_id = tuple(token for token in tokens if token not in role_tokens)
            images_by_id[image_id][get_directory_key(image)].append(image)
        max_token_count = max(map(len, image_tokens.values()), default=0)
        for mask in unmatched_masks:
            for prefix in _iter_id_prefixes(mask_tokens[mask], image_counts, max_token_count):
                mask_id = tuple(token for token in prefix if token not in role_tokens)
                if nearest_images := _select_nearest_images(
                    images_by_id.get(mask_id, {}), get_directory_key(mask), bool(mask_id)
                ):
                    matches[mask] = nearest_images
                    break
    return matches


def _tokenize_path(name: str) -> Tokens:
    """Return the subwords of a path's directories and stem.

    A directory that a later component repeats, as in case1/case1_t1, is skipped.
    """
    parts = [tokenize_subwords(part) for part in (*name.split("/")[:-1], get_stem(name))]
    repeated_flags = (
        any(later_part[: len(part)] == part for later_part in parts[index + 1 :])
        for index, part in enumerate(parts)
    )
    return tuple(
        token
        for part, is_repeated in zip(parts, repeated_flags, strict=True)
        if not is_repeated
        for token in part
    )


# Each entry is (tokenizer, whether to ignore role tokens).
_MATCHING_STRATEGIES: tuple[tuple[Callable[[str], Tokens], bool], ...] = (
    (lambda name: tokenize_name(get_stem(name)), False),
    (lambda name: tokenize_name(get_stem(name)), True),
    (lambda name: tokenize_subwords(get_stem(name)), True),
    (_tokenize_path, True),
)


def _count_tokens(tokens_by_name: dict[str, Tokens]) -> Counter[str]:
    """Count the names that contain each token."""
    return Counter(token for tokens in tokens_by_name.values() for token in set(tokens))


def _find_role_tokens(
    token_counts: Counter[str], other_counts: Counter[str], name_count: int
) -> set[str]:
    """Return the non-numeric tokens that are frequent in `token_counts` and not in `other_counts`.

    Such tokens, like 'training' or 'manual', mark a file as an image or a mask and are not part of
    its ID. `token_counts` covers `name_count` names.
    """
    min_count = max(min(2, name_count), name_count / 10)
    return {
        token
        for token, count in token_counts.items()
        if count >= min_count and token not in other_counts and not token.isdigit()
    }


def _strip_common_suffix(tokens_by_name: dict[str, Tokens]) -> dict[str, Tokens]:
    """Remove the trailing tokens that all names share, such as the channel in case_001_0000.

    The first token is always kept, and nothing is removed from fewer than three names.
    """
    columns = zip(*(tokens[:0:-1] for tokens in tokens_by_name.values()), strict=False)
    common_columns = list(takewhile(lambda column: len(set(column)) == 1, columns))
    suffix_length = len(common_columns) * (len(tokens_by_name) > 2)
    return {name: tokens[: len(tokens) - suffix_length] for name, tokens in tokens_by_name.items()}


def _iter_id_prefixes(
    mask_tokens: Tokens, image_token_counts: Counter[str], max_image_token_count: int
) -> Iterator[Tokens]:
    """Yield the candidate IDs of a mask, longest first: for x_mask_2, down to x.

    These are `mask_tokens`, and each prefix whose next token cannot be part of an image's ID.
    """
    yield mask_tokens
    for end in range(len(mask_tokens) - 1, 0, -1):
        token = mask_tokens[end]
        is_mask_only = token not in image_token_counts and not token.isdigit()
        if is_mask_only or (end >= max_image_token_count and token.isdigit()):
            yield mask_tokens[:end]


def _make_directory_key_function(
    image_names: Sequence[str], mask_names: Sequence[str]
) -> Callable[[str], Tokens]:
    """Return a function from a path to its directory tokens that both images and masks use."""
    tokenize_directory = cache(tokenize_subwords)
    token_sets = (
        {token for name in names for token in tokenize_directory(name.rpartition("/")[0])}
        for names in (image_names, mask_names)
    )
    shared_tokens = set.intersection(*token_sets)
    get_key = cache(
        lambda directory: tuple(
            token for token in tokenize_directory(directory) if token in shared_tokens
        )
    )
    return lambda name: get_key(name.rpartition("/")[0])


def _select_nearest_images(
    images_by_directory: dict[Tokens, list[str]], directory_key: Tokens, has_id: bool
) -> list[str]:
    """Return the images under a mask's `directory_key`, or else under a subset or superset of it.

    A mask without an ID matches only an identical, non-empty key.
    """
    if directory_key in images_by_directory or not has_id:
        return images_by_directory.get(directory_key, []) if has_id or directory_key else []
    compatible_keys = (
        key
        for key in images_by_directory
        if set(key) <= set(directory_key) or set(directory_key) <= set(key)
    )
    return [image for key in compatible_keys for image in images_by_directory[key]]
