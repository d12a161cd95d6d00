import pytest
import torch

from mapgen.batch.threads import _quota_cores, available_cores, map_on_threads
from mapgen.imagery.mosaic import open_mosaic
from mapgen.stitch.sweep import map_mosaic, stitch_results
from tests.support.scenes import as_set, mapper_for, small_model, town, write_scene


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    mosaic = open_mosaic([write_scene(folder / "a.tif", (256, 256), *town(230))])
    return mapper_for(small_model(folder / "model"), windows_per_cell=1), mosaic


def test_any_number_of_threads_gives_the_same_features(job):
    mapper, mosaic = job
    expected, before = as_set(map_mosaic(mapper, mosaic)), torch.get_num_threads()
    assert len(expected) > 10
    for threads in (1, 3):
        results = map_on_threads(mapper, mosaic, mapper.cells(mosaic), threads=threads)
        assert as_set(stitch_results(mapper, mosaic, results)) == expected
    assert torch.get_num_threads() == before


def test_cells_are_taken_only_a_little_ahead(job):
    mapper, mosaic = job
    cells = iter([next(mapper.cells(mosaic))] * 1000)
    results = map_on_threads(mapper, mosaic, cells, threads=1)
    next(results)
    results.close()
    assert cells.__length_hint__() > 950


@pytest.mark.parametrize(("faults", "failed"), [(1, False), (2, True)])
def test_a_fault_is_tried_again_and_then_marked(job, faults, failed):
    mapper, mosaic = job
    errors = [MemoryError("no room")] * faults

    def fail(*_):
        if errors:
            raise errors.pop()

    with mapper.predictor._network.register_forward_pre_hook(fail):
        (result,) = map_on_threads(mapper, mosaic, [next(mapper.cells(mosaic))])
    assert result.error == ("MemoryError: no room" if failed else None)
    assert [patch.status for patch in result.windows[0].coverage] == ["failed" if failed else "mapped"]


def test_slurms_grant_limits_the_cores(monkeypatch):
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    available = available_cores()
    for granted, expected in (("1", 1), ("9999", available), ("4(x2)", available)):
        monkeypatch.setenv("SLURM_CPUS_PER_TASK", granted)
        assert available_cores() == expected


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_a_containers_quota(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    assert _quota_cores(tmp_path) == cores
