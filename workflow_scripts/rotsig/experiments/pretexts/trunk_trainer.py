"""The training loop of all pretext tasks. It can be killed at any time and resumed."""

import logging
import math
import time
import zipfile
from collections.abc import Callable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rotsig.acceleration import capture_cuda_graph, optimize_model
from rotsig.errors import DivergenceError
from rotsig.experiments.pretexts.settings import PRETEXT_SPECS, TrunkTrainingConfig
from rotsig.experiments.pretexts.tasks import SCORING_BATCH_SIZE, PretextTask
from rotsig.files import atomic_write
from rotsig.models.eval_mode import use_eval_mode
from rotsig.profiling import UNLIMITED, StepBudget
from rotsig.store.migrations import is_resumable_checkpoint
from rotsig.training.batches import sample_epoch_batches
from rotsig.training.optimizers import FusedSGD, compute_step_decay_rate

log = logging.getLogger(__name__)

StateDict = dict[str, Tensor]
type Checkpoint = dict[str, Any]  # the dictionary in a saved file
# On a GPU, saving a checkpoint takes longer than an epoch on a small dataset.
_MIN_CHECKPOINT_INTERVAL_SECONDS = 10


class TrunkTrainer:
    """An SGD trainer that optimizes the networks of `task` for `device` and trains them in place.

    `task` must be newly built and still on the CPU, with crops that are on `device`.
    """

    def __init__(
        self,
        task: PretextTask,
        settings: TrunkTrainingConfig,
        device: torch.device,
        budget: StepBudget = UNLIMITED,
    ) -> None:
        self.task, self.settings, self.device = task, settings, device
        trunk_input = torch.zeros(
            2, task.crops.channels, task.trunk_input_size, task.trunk_input_size
        )
        self.trunk = optimize_model(
            task.trunk,
            trunk_input,
            device,
            settings.precision,
            task.VIEWS_PER_IMAGE * settings.batch_size,
            budget=budget,
        )
        for network, example_input in task.get_auxiliary_networks():
            optimize_model(
                network,
                example_input,
                device,
                self.trunk.precision,
                settings.batch_size,
                budget=budget,
            )
        task.to(device).train()
        self.optimizer = FusedSGD(list(task.parameters()), [], settings.weight_decay)
        self.step = capture_cuda_graph(self._train_step, task.crops.images.device)

    def fit(
        self,
        train_indices: Tensor,
        validation_indices: Tensor,
        seed: int,
        checkpoint_path: Path,
        budget: StepBudget = UNLIMITED,
    ) -> int:
        """Train the task, restore its best validation epoch, and return the number of epochs run.

        Training resumes from `checkpoint_path` if possible, and saves checkpoints there. It stops
        early once the training score reaches `settings.stop_at`.

        Raises:
            DivergenceError: if the training loss or the validation score is not finite.
        """
        task, settings = self.task, self.settings
        # "merit" is the best validation score so far, negated if it is a loss, and "best" is the
        # task's state dict at that epoch. These keys are saved in checkpoints.
        state: Checkpoint = {"epochs": 0, "stopped": False, "merit": -math.inf}
        if (checkpoint := load_checkpoint(checkpoint_path)) and is_resumable_checkpoint(checkpoint):
            state = checkpoint
            task.load_state_dict(
                self._convert_trunk_tensors(state["task"], self.trunk.pack_state_dict)
            )
            state["best"] = self._convert_trunk_tensors(state["best"], self.trunk.pack_state_dict)
            self.optimizer.load_momentum_buffers(
                task, self._convert_trunk_tensors(state["velocity"], self.trunk.pack_state_dict)
            )
        last_save_time = -math.inf

        def should_stop() -> bool:
            return state["stopped"]

        for _ in budget.iterate(range(state["epochs"], settings.epochs), until=should_stop):
            start_time = time.perf_counter()
            train_score = self.train_epoch(train_indices, seed, state["epochs"], budget)
            sign = 1 if PRETEXT_SPECS[settings.task].score_type == "accuracy" else -1
            signed_score = self.compute_score(validation_indices, seed, budget) * sign
            if not math.isfinite(signed_score):
                raise DivergenceError("training diverged")
            # On a tie, such as an accuracy that is still 0, prefer the later epoch.
            if signed_score >= state["merit"]:
                state |= {"merit": signed_score, "best": deepcopy(task.state_dict())}
            state["epochs"] += 1
            state["stopped"] = settings.stop_at is not None and train_score >= settings.stop_at
            if time.monotonic() - last_save_time >= _MIN_CHECKPOINT_INTERVAL_SECONDS:
                self._save_training_state(state, state["best"], checkpoint_path)
                last_save_time = time.monotonic()
            seconds = time.perf_counter() - start_time
            scores = f"training score {train_score:.3f}, validation score {abs(signed_score):.3f}"
            log.info("seed %d, epoch %d: %s, %.2f s", seed, state["epochs"], scores, seconds)
        task.load_state_dict(state["best"])
        return state["epochs"]

    def _save_training_state(
        self, state: dict[str, object], best_state_dict: StateDict, checkpoint_path: Path
    ) -> None:
        """Save the loop's `state`, the current and best weights, and the momentum buffers.

        Tensors are saved in the unoptimized trunk's shapes, so that any device can resume.
        """
        state_dicts = {"task": self.task.state_dict(), "best": best_state_dict}
        state_dicts["velocity"] = self.optimizer.get_momentum_buffers(self.task)
        reference_state_dicts = {
            name: self._convert_trunk_tensors(state_dict, self.trunk.unpack_state_dict)
            for name, state_dict in state_dicts.items()
        }
        save_checkpoint(state | reference_state_dicts, checkpoint_path)

    def _convert_trunk_tensors(
        self, state_dict: StateDict, convert: Callable[[StateDict], StateDict]
    ) -> StateDict:
        """Return a copy of a task's `state_dict`, with `convert` applied to the trunk's entries."""
        trunk_tensors = {
            name.removeprefix("trunk."): tensor
            for name, tensor in state_dict.items()
            if name.startswith("trunk.")
        }
        return state_dict | {
            f"trunk.{name}": tensor for name, tensor in convert(trunk_tensors).items()
        }

    def train_epoch(
        self, train_indices: Tensor, seed: int, epoch_index: int, budget: StepBudget = UNLIMITED
    ) -> float:
        """Train for one epoch, and return the mean training score.

        The RNG is seeded from `seed` and `epoch_index`, so resuming does not change the result.
        """
        epoch_seed = int(np.random.SeedSequence([seed, epoch_index]).generate_state(1)[0])
        generator = torch.manual_seed(epoch_seed)
        settings = self.settings
        self.optimizer.learning_rate.fill_(
            compute_step_decay_rate(settings.learning_rate, epoch_index, settings.epochs)
        )
        batch_size = budget.limit_batch_size(settings.batch_size)
        batch_positions = sample_epoch_batches(len(train_indices), batch_size, generator)
        batches = train_indices[batch_positions].to(self.device)
        totals = sum(self.step(batch) for batch in budget.iterate(batches))
        loss, score = (totals / torch.tensor(len(batches))).tolist()
        if not math.isfinite(loss):
            raise DivergenceError("training diverged")
        return score

    def compute_score(self, indices: Tensor, seed: int, budget: StepBudget = UNLIMITED) -> float:
        """Return the mean pretext score of the held-out images at `indices`, in eval mode.

        `seed` fixes the random crops and puzzles, so that every call scores the same inputs.
        """
        torch.manual_seed(seed)
        batches = budget.iterate(
            indices.to(self.device).split(budget.limit_batch_size(SCORING_BATCH_SIZE))
        )
        with use_eval_mode(self.task):
            return float(sum(self.task(batch)[1] * len(batch) for batch in batches)) / len(indices)

    def _train_step(self, indices: Tensor) -> Tensor:
        """Take one optimizer step on the images at `indices`, and return [loss, score]."""
        loss, score = self.task(indices)
        self.optimizer.backward_and_step(loss)
        return torch.stack([loss, score]).detach()


def save_checkpoint(checkpoint: Mapping[str, object], path: Path) -> None:
    """Write `checkpoint` to `path` atomically."""
    # Pass torch a Python file object, so that a full disk is reported as such.
    with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save(checkpoint, file)


def load_checkpoint(path: Path) -> Checkpoint | None:
    """Load a checkpoint onto the CPU. Return None if it is missing or corrupt, to retrain it."""
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums but never verifies them.
            return None if archive.testzip() else torch.load(path, "cpu", weights_only=True)
    except (FileNotFoundError, EOFError, zipfile.BadZipFile):
        return None
