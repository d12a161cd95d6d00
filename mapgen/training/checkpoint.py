"""A task's weights and optimiser state in one safetensors file."""

from collections import defaultdict
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from mapgen.errors import InputError
from mapgen.store.files import atomic
from mapgen.training.task import Task

FORMAT_VERSION = 1


def save_checkpoint(path: Path, task: Task, steps_done: int) -> None:
    tensors = {f"networks/{name}": value for name, value in task.networks.state_dict().items()}
    for number, optimiser in enumerate(task.optimisers):
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"optimisers/{number}/{index}/{name}": value for name, value in state.items()}
    tensors |= {"steps_done": torch.tensor(steps_done), "format_version": torch.tensor(FORMAT_VERSION)}
    with atomic(path) as draft:
        draft.write_bytes(
            safetensors.torch.save({key: value.cpu().contiguous() for key, value in tensors.items()})
        )


def load_checkpoint(path: Path, task: Task) -> int:
    """Put the task where the checkpoint left it, and return the steps done. Without a file, that is 0."""
    if not path.exists():
        return 0
    tensors = _read(path)
    task.networks.load_state_dict(_under(tensors, "networks/"))
    for number, optimiser in enumerate(task.optimisers):
        weights = [weight for group in optimiser.param_groups for weight in group["params"]]
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in _under(tensors, f"optimisers/{number}/").items():
            index, name = key.split("/")
            weight = weights[int(index)]
            # State is stored in the default layout, and is fastest in that of its weight.
            state[int(index)][name] = torch.empty_like(weight).copy_(value) if value.ndim else value
        optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(state)})
    return int(tensors["steps_done"])


def saved_network(path: Path, name: str) -> dict[str, Tensor]:
    return _under(_read(path), f"networks/{name}.")


def _read(path: Path) -> dict[str, Tensor]:
    try:
        tensors = safetensors.torch.load(path.read_bytes())
    except SafetensorError as error:
        raise InputError(
            f"The checkpoint {path} is damaged. Delete it and run the same command again."
        ) from error
    if int(tensors["format_version"]) > FORMAT_VERSION:
        raise InputError(f"The checkpoint {path} was written by a newer mapgen. Upgrade mapgen.")
    return tensors


def _under(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
