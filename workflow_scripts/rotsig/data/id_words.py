"""The words that say what a number in a name or column means, as regular-expression choices."""

import re

# Their IDs are unique in a dataset.
PERSON_WORDS = "patient|pat|pt|pid|subject|subj|sub|participant|person|donor"
CASE_WORDS = "case"
# Their IDs may restart for each patient.
RECORDING_WORDS = "slide|wsi|video|vid|clip|sequence|seq|track|specimen|biopsy|lesion"
CLASS_WORDS = "class|cls|label|category|character|letter|digit|species|type|grade|stage|level"
POSITION_WORDS = "x|y|row|col|column"

_SUBWORD_PATTERN = re.compile(r"\d+|[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])")


def split_words(text: str) -> list[str]:
    """Split `text` at punctuation, digit boundaries and capitals, and case-fold each word."""
    return [word.casefold() for word in _SUBWORD_PATTERN.findall(text)]
