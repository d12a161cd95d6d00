"""The name of a processor to run networks on."""

import re
from typing import Annotated

from pydantic import AfterValidator


def _known_device(name: str) -> str:
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9][0-9]?))?", name.lower()):
        raise ValueError("It should be cpu, mps, cuda, or one GPU such as cuda:1")
    return name.lower()


DeviceName = Annotated[str, AfterValidator(_known_device)]
