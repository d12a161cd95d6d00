"""This process's rank and the cluster's size, from the variables that its launcher sets."""

import os
from dataclasses import dataclass

from mapgen.errors import InputError


@dataclass(frozen=True)
class Placement:
    rank: int
    world_size: int
    local_rank: int
    local_size: int
    under_horovod: bool = False


def read_placement() -> Placement | None:
    """None unless torchrun, horovodrun or something that sets their variables started this process."""
    if "HOROVOD_RANK" in os.environ:
        names = ("HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE")
    elif "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    else:
        return None
    rank, size, local_rank, local_size = (
        read_number(name, default) for name, default in zip(names, (0, 1, 0, 1), strict=True)
    )
    if rank >= size:
        raise InputError(f"{names[0]} is {rank}, but {names[1]} is {size}. Count ranks from 0.")
    return Placement(rank, size, local_rank, max(local_size, 1), under_horovod=names[0] == "HOROVOD_RANK")


def read_number(name: str, default: int) -> int:
    text = os.environ.get(name, str(default)).strip()
    if not text.isdecimal():
        raise InputError(f"The environment variable {name} is {text!r}. Make it a whole number, or unset it.")
    return int(text)
