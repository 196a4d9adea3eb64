"""An example method: minimize the mean squared error between the two views' projections."""

from rotsig.lazy import functional, nn
from rotsig.methods.base import MethodSettings, PretrainingMethod


class PullSettings(MethodSettings):
    strength: float = 1.0


class Pull(PretrainingMethod):
    name, title, settings_type = "pull", "Toy Pull", PullSettings

    def build_head(self):
        return nn.Linear(self.feature_dim, 8)

    def compute_loss(self, upright, rotated, indices):
        distance = functional.mse_loss(self.network(upright), self.network(rotated))
        return self.settings.strength * distance
