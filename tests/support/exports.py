"""The colour model with its ONNX exports, and a screen that was trained for it."""

from dataclasses import replace

import numpy as np
import torch

from mapgen.config.architecture import Architecture
from mapgen.config.training import TrainingSettings
from mapgen.labels.draw import Label
from mapgen.model.folder import load_model
from mapgen.training.arrays import ArrayFolder, interleave
from mapgen.training.dataset import PatchDataset, Pool, Sample
from mapgen.training.export import export_model
from mapgen.training.patches import Patch
from mapgen.training.screen import train_screen
from mapgen.training.targets import draw_targets
from tests.support.models import colour_model
from tests.support.scenes import paint, window_of
from tests.support.village import HOUSES, MAIN_STREET, SHAPE, SIDE_STREET, in_metres


def cached(folder, rgb):
    """Pixels as training caches them, and their one patch."""
    pixels, window = ArrayFolder(folder), window_of(rgb.shape[1:])
    pixels.write("a", np.dstack([*rgb, np.full(window.shape, 255, np.uint8)]))
    return pixels, [Patch("a", None, 0, window, window)]


def exported_model(folder):
    narrow = Architecture(widths=(64, 8, 8), decoder_widths=(16, 16, 16))
    model, roads = load_model(colour_model(folder / "plain", architecture=narrow)), [MAIN_STREET, SIDE_STREET]
    pixels, patches = cached(folder / "pixels", paint((SHAPE[0] + 128, SHAPE[1]), HOUSES, roads))
    labels = [Label("building", in_metres(house)) for house in HOUSES]
    labels += [Label("road", in_metres(road), width_m=8) for road in roads]
    targets = draw_targets(labels, patches[0].window, {"building": 1, "road": 1})
    ArrayFolder(folder / "targets").write("a", interleave(targets))
    pool = Pool(samples=[Sample(key="a", chance=1)], crops=4)
    dataset = PatchDataset(pixels=pixels.folder, targets=folder / "targets", pools=[pool])
    settings = TrainingSettings(screen_steps=100, crop_px=96, augmentation=0)
    screen = train_screen(dataset, model.card, settings, torch.device("cpu"), folder / "checkpoint")
    return replace(export_model(model, pixels, patches, start=model, screen=screen), folder=folder)
