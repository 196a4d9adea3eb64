"""Field types, and the settings models that several packages use. Does not import torch."""
