"""The plain loop for an epoch of a pretext task, with torchvision's transforms and a DataLoader."""

import tempfile

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss, normalize
from torch.utils.data import DataLoader, Dataset, default_collate
from torchvision import transforms

from rotsig.experiments.pretexts.jigsaw import compute_tile_size, select_distant_permutations
from rotsig.experiments.pretexts.settings import TrunkTrainingConfig
from rotsig.models.resnet26 import build_generator, build_resnet26


class PretextDataset(Dataset):
    """For each image, the (views, 3, height, width) inputs of `task` and their labels."""

    def __init__(self, images: np.ndarray, task: str, image_size: int) -> None:
        self.images, self.task = list(map(Image.fromarray, images)), task
        self.grid_stride = image_size // 3
        augmentations = [transforms.RandomCrop(image_size), transforms.RandomHorizontalFlip()]
        self.image_transform = transforms.Compose(
            [*augmentations, transforms.ToTensor(), transforms.Normalize(0.5, 0.5)]
        )
        self.tile_transform = transforms.Compose(
            [transforms.RandomCrop(compute_tile_size(image_size)), transforms.RandomGrayscale(0.3)]
        )

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor | int]:
        image, stride = self.image_transform(self.images[index]), self.grid_stride
        if self.task == "rotation":
            return torch.stack([image.rot90(k, (1, 2)) for k in range(4)]), torch.arange(4)
        if self.task == "jigsaw":
            label = int(torch.randint(2000, ()))
            permutation = select_distant_permutations(2000)[label].tolist()
            grid_positions = [divmod(tile_index, 3) for tile_index in permutation]
            tiles = torch.stack(
                [
                    self.tile_transform(
                        image[:, y * stride : (y + 1) * stride, x * stride : (x + 1) * stride]
                    )
                    for y, x in grid_positions
                ]
            )
            std, mean = torch.std_mean(tiles, dim=(2, 3), keepdim=True)
            return (tiles - mean) / std.clamp(min=0.01), label
        return image[None], index if self.task == "instance" else index % 10


class PlainPretextTrainer:
    """A ResNet-26 trunk with the head of `config.task`, and its data loaders and optimizer."""

    def __init__(
        self, train_images: np.ndarray, validation_images: np.ndarray, config: TrunkTrainingConfig
    ) -> None:
        self.task, image_size = config.task, config.image_size
        self.train_loader = DataLoader(
            PretextDataset(train_images, self.task, image_size),
            config.batch_size,
            shuffle=True,
            drop_last=True,
        )
        self.validation_loader = DataLoader(
            PretextDataset(validation_images, self.task, image_size), 128
        )
        trunk = nn.Sequential(build_resnet26(3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        head = {
            "rotation": nn.Linear(256, 4),
            "jigsaw": nn.Sequential(nn.Linear(9 * 256, 1024), nn.ReLU(), nn.Linear(1024, 2000)),
            "instance": nn.Linear(256, 128),
            "autoencoder": build_generator(3, image_size),
            "supervised": nn.Linear(256, 10),
        }[self.task]
        self.model = nn.ModuleList([trunk, head])
        self.memory_bank = normalize(torch.randn(len(train_images), 128), dim=1)
        self.optimizer = torch.optim.SGD(self.model.parameters(), config.learning_rate, 0.9)

    def compute_loss(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Return a batch's loss. In training, the instance task also updates `memory_bank`."""
        trunk, head = self.model
        features = trunk(images := images.flatten(0, 1))
        output = head(features.view(len(labels), -1) if self.task == "jigsaw" else features)
        if self.task == "autoencoder":
            return mse_loss(output, images)
        if self.task == "instance":
            embeddings = normalize(output, dim=1)
            output = embeddings @ self.memory_bank.clone().T / 0.1
            if self.model.training:
                self.memory_bank[labels] = normalize(
                    self.memory_bank[labels] + embeddings.detach(), dim=1
                )
        return cross_entropy(output, labels.flatten())

    def run_epoch(self) -> None:
        """Train for one epoch, validate, and save a checkpoint to a temporary file."""
        self.model.train()
        for batch in self.train_loader:
            self.optimizer.zero_grad()
            self.compute_loss(*batch).backward()
            self.optimizer.step()
        self.model.eval()
        with torch.no_grad():
            loss = sum(self.compute_loss(*batch) for batch in self.validation_loader)
        with tempfile.TemporaryFile() as file:
            torch.save([self.model.state_dict(), self.optimizer.state_dict(), loss], file)

    def compute_single_image_loss(self) -> torch.Tensor:
        """Return the loss of the first validation image, for counting the FLOPs per image."""
        return self.compute_loss(*default_collate([self.validation_loader.dataset[0]]))
