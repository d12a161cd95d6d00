"""What `fit` trains on: folders of plain arrays, and how often to draw each patch."""

import os
from pathlib import Path

from pydantic import BaseModel

from mapgen.store.files import write_text

_FOLDERS = ("pixels", "targets", "features")


def weight_name(kind: str) -> str:
    """The target that says how much each pixel counts for a class. Zero is unknown ground."""
    return f"{kind}_weight"


class Sample(BaseModel):
    key: str
    chance: float
    # For a model on a frozen encoder: the key of a variant's pixels and features, and how it is turned.
    variant_key: str | None = None
    orientation: int = 0
    # For any other model: the key of the features that it learns to predict.
    hint_key: str | None = None
    # A row and a column of the patch, or of its variant, that the crops are placed near.
    around: tuple[int, int] | None = None
    # Whether those crops are neither turned nor scaled, and lie on the network's stride as in mapping.
    as_mapped: bool = False


class Pool(BaseModel):
    """Samples that supply some of the crops of each batch."""

    samples: list[Sample]
    crops: int


class PatchDataset(BaseModel):
    # (H, W, 4) bytes: red, green, blue, and 255 where the image is valid.
    pixels: Path
    # (H, W) records, with a field for each head and a weight for each class.
    targets: Path
    # (H / 8, W / 8, C) features of a frozen encoder.
    features: Path | None = None
    pools: list[Pool]

    def save(self, path: Path) -> None:
        """With relative paths, so that the cache can be copied to another machine."""
        folders = {
            name: Path(os.path.relpath(folder, path.parent)) for name, folder in self._folders().items()
        }
        write_text(path, self.model_copy(update=folders).model_dump_json())

    @classmethod
    def load(cls, path: Path) -> "PatchDataset":
        dataset = cls.model_validate_json(path.read_bytes())
        return dataset.model_copy(
            update={name: path.parent / own for name, own in dataset._folders().items()}
        )

    def _folders(self) -> dict[str, Path]:
        return {name: folder for name in _FOLDERS if (folder := getattr(self, name))}
