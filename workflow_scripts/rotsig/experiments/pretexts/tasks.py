"""The pretext tasks of paper B. Each is a trunk, a head and a loss; TrunkTrainer trains them."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss, normalize

from rotsig.data.splits import UNLABELED
from rotsig.experiments.pretexts.jigsaw import (
    compute_tile_size,
    extract_shuffled_tiles,
    select_distant_permutations,
)
from rotsig.experiments.pretexts.settings import JIGSAW_PERMUTATION_COUNT, PRETEXT_SPECS
from rotsig.methods.base import PROJECTION_DIM
from rotsig.models.resnet26 import RESNET26_FEATURE_DIM, build_generator, build_resnet26
from rotsig.transforms.crops import CroppedView

LossAndScore = tuple[Tensor, Tensor]  # scalars: the batch's loss and pretext score
SCORING_BATCH_SIZE = 128


class PretextTask(nn.Module):
    """The base class of pretext tasks, which holds the trunk and the dataset's crops and labels.

    A subclass's `forward` maps a batch's image indices to its loss and pretext score. The score is
    an accuracy for classification tasks, and otherwise the loss itself.
    """

    VIEWS_PER_IMAGE = 1  # the number of trunk inputs that each image produces

    def __init__(
        self, crops: CroppedView, labels: Tensor, train_indices: Tensor, **options: int
    ) -> None:
        super().__init__()
        self.crops, self.labels = crops, labels.to(crops.device)
        self.class_count = int(labels.max()) + 1
        self.trunk, self.trunk_input_size = build_resnet26(crops.channels), crops.crop_size
        self.build_layers(train_indices, **options)

    def build_layers(self, train_indices: Tensor) -> None:
        """Add the task's head and buffers, for training on the images at `train_indices`."""

    def compute_chance_score(self, test_indices: Tensor) -> float | None:
        """Return the best score on `test_indices` of a model that ignores its input, if defined."""
        return None

    def get_auxiliary_networks(self) -> list[tuple[nn.Module, Tensor]]:
        """Return each convolutional network other than the trunk, with an example input."""
        return []

    def encode_images(self, images: Tensor) -> Tensor:
        """Return the trunk's globally average-pooled features, of shape (batch, 256)."""
        return self.trunk(images).mean(dim=(2, 3))


def _compute_loss_and_accuracy(logits: Tensor, labels: Tensor) -> LossAndScore:
    """Return the mean cross-entropy and the accuracy, ignoring rows whose label is UNLABELED."""
    labeled_count = (labels != UNLABELED).sum().clamp(min=1)
    loss = cross_entropy(logits, labels, ignore_index=UNLABELED, reduction="sum")
    return loss / labeled_count, (logits.argmax(dim=1) == labels).sum() / labeled_count


class SupervisedTask(PretextTask):
    """The supervised baseline: classification with the dataset's labels."""

    def build_layers(self, train_indices: Tensor) -> None:
        self.head = nn.Linear(RESNET26_FEATURE_DIM, self.class_count)

    def compute_chance_score(self, test_indices: Tensor) -> float:
        """Return the accuracy of always predicting the majority class of `test_indices`."""
        return self.labels[test_indices].bincount().max().item() / len(test_indices)

    def forward(self, indices: Tensor) -> LossAndScore:
        logits = self.head(self.encode_images(self.crops(indices, self.training)))
        return _compute_loss_and_accuracy(logits, self.labels[indices])


class RotationTask(PretextTask):
    """Classification of each of an image's four quarter turns (Gidaris et al. 2018)."""

    VIEWS_PER_IMAGE = 4

    def build_layers(self, train_indices: Tensor) -> None:
        self.head = nn.Linear(RESNET26_FEATURE_DIM, 4)

    def compute_chance_score(self, test_indices: Tensor) -> float:
        return 1 / 4

    def build_puzzles(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return `images` rotated by 0 to 3 quarter turns, concatenated, and each row's count."""
        rotated = torch.cat([images.rot90(quarter_turns, (2, 3)) for quarter_turns in range(4)])
        targets = torch.arange(len(rotated), device=images.device) // len(images)
        return rotated.contiguous(memory_format=torch.channels_last), targets

    def forward(self, indices: Tensor) -> LossAndScore:
        rotated, targets = self.build_puzzles(self.crops(indices, self.training))
        return _compute_loss_and_accuracy(self.head(self.encode_images(rotated)), targets)


class JigsawTask(PretextTask):
    """Classification of the permutation of an image's nine tiles (Noroozi and Favaro 2016)."""

    VIEWS_PER_IMAGE = 9
    tile_orders: Tensor

    def build_layers(
        self, train_indices: Tensor, permutations: int = JIGSAW_PERMUTATION_COUNT
    ) -> None:
        self.trunk_input_size = compute_tile_size(self.crops.crop_size)
        self.head = nn.Sequential(
            nn.Linear(9 * RESNET26_FEATURE_DIM, 1024), nn.ReLU(), nn.Linear(1024, permutations)
        )
        self.register_buffer(
            "tile_orders", select_distant_permutations(permutations), persistent=False
        )

    def compute_chance_score(self, test_indices: Tensor) -> float:
        return 1 / len(self.tile_orders)

    def build_puzzles(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return nine randomly permuted tiles per image, and each image's row in `tile_orders`."""
        targets = torch.randint(len(self.tile_orders), (len(images),), device=images.device)
        return extract_shuffled_tiles(images, self.tile_orders[targets]), targets

    def forward(self, indices: Tensor) -> LossAndScore:
        tiles, targets = self.build_puzzles(self.crops(indices, self.training))
        logits = self.head(self.encode_images(tiles).view(len(indices), -1))
        return _compute_loss_and_accuracy(logits, targets)


class InstanceDiscriminationTask(PretextTask):
    """Identification of each image in a memory bank of all training images (Wu et al. 2018)."""

    TEMPERATURE, BANK_MOMENTUM = 0.1, 0.5
    bank: Tensor  # (train_count, PROJECTION_DIM) unit vectors
    slots: Tensor  # maps a training image's index to its row in `bank`

    def build_layers(self, train_indices: Tensor) -> None:
        self.head = nn.Linear(RESNET26_FEATURE_DIM, PROJECTION_DIM)
        slots = torch.zeros(len(self.labels), dtype=torch.long)
        self.register_buffer(
            "slots", slots.index_copy(0, train_indices, torch.arange(len(train_indices)))
        )
        self.register_buffer(
            "bank", normalize(torch.randn(len(train_indices), PROJECTION_DIM), dim=1)
        )

    def compute_chance_score(self, test_indices: Tensor) -> float:
        """Return the mean cross-entropy of a uniform prediction within each scoring batch."""
        batches = test_indices.split(SCORING_BATCH_SIZE)
        return sum(len(batch) * math.log(len(batch)) for batch in batches) / len(test_indices)

    def embed_images(self, indices: Tensor, augment: bool) -> Tensor:
        """Return unit-length embeddings of random crops if `augment`, or else of center crops."""
        return normalize(self.head(self.encode_images(self.crops(indices, augment))), dim=1)

    def forward(self, indices: Tensor) -> LossAndScore:
        """Return the loss as both loss and score. In training mode, also update the memory bank."""
        embeddings = self.embed_images(indices, augment=True)
        if self.training:
            bank, slots = self.bank.clone(), self.slots[indices]
            updated_rows = embeddings.detach().lerp(bank[slots], self.BANK_MOMENTUM)
            self.bank.index_copy_(0, slots, normalize(updated_rows, dim=1))
        else:
            # Held-out images are not in the memory bank, so use the batch's center crops instead.
            bank = self.embed_images(indices, augment=False)
            slots = torch.arange(len(indices), device=indices.device)
        loss = cross_entropy(embeddings @ bank.T / self.TEMPERATURE, slots)
        return loss, loss


class AutoencoderTask(PretextTask):
    """Reconstruction of each image from its pooled features, scored by mean squared error."""

    def build_layers(self, train_indices: Tensor) -> None:
        self.head = build_generator(self.crops.channels, self.crops.crop_size)

    def get_auxiliary_networks(self) -> list[tuple[nn.Module, Tensor]]:
        return [(self.head, torch.zeros(2, RESNET26_FEATURE_DIM))]

    def compute_chance_score(self, test_indices: Tensor) -> float:
        """Return the mean squared error of always predicting the mean test image."""
        # A few thousand images suffice to estimate it.
        sample_indices = test_indices[:: 1 + len(test_indices) // 4096]
        return self.crops(sample_indices, augment=False).var(0, False).mean().item()

    def forward(self, indices: Tensor) -> LossAndScore:
        images = self.crops(indices, self.training)
        loss = mse_loss(self.head(self.encode_images(images)), images)
        return loss, loss


def get_task_class(task_name: str) -> type[PretextTask]:
    """Return the class of a task in PRETEXT_SPECS. "random" is never trained: it is PretextTask."""
    return globals()[PRETEXT_SPECS[task_name].class_name]
