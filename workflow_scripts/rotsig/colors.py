"""Okabe and Ito's palette, which is distinguishable under the common types of color blindness."""

BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
RED = "#d55e00"
GRAY = "#666666"
PURPLE = "#cc79a7"
SKY_BLUE = "#56b4e9"
