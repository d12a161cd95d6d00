import pytest
import torch

import mapgen
from mapgen.errors import InputError
from mapgen.networks.device import default_workers, pick_device
from tests.support.models import colour_model
from tests.support.village import write_village


def test_a_gpu_that_is_reported_but_does_not_work_gives_way_to_the_cpu(monkeypatch, caplog):
    # No machine has a GPU with this number, so the trial kernel really fails.
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 99)
    assert pick_device(index=98) == torch.device("cpu")
    assert "Using the CPU, because cuda:98 does not work" in caplog.text
    assert default_workers("cpu") == 1


@pytest.mark.parametrize(
    ("name", "message"), [("cuda:97", "cuda:97 cannot be used"), ("gpu", "should be cpu, mps")]
)
def test_a_named_device_is_never_replaced_in_silence(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        mapgen.predict(write_village(tmp_path / "village.tif"), out=tmp_path / "out", device=name)


def test_the_device_is_logged(tmp_path, caplog):
    caplog.set_level("INFO", "mapgen")
    village, model = write_village(tmp_path / "village.tif"), colour_model(tmp_path / "model")
    assert mapgen.predict(village, model=model, out=tmp_path / "out", device="CPU").buildings == 9
    assert "Mapping on cpu in" in caplog.text
