import subprocess
import sys

import pytest

from mapgen.errors import InputError, OutputError
from mapgen.store.lock import lock_folder

HOLD = """
import pathlib, sys
from mapgen.store.lock import lock_folder
with lock_folder(pathlib.Path(sys.argv[1])):
    print("held", flush=True)
    sys.stdin.read()
"""


def test_a_live_run_keeps_others_out_and_a_dead_one_does_not(tmp_path):
    command = [sys.executable, "-c", HOLD, tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other:
        assert other.stdout.readline() == "held\n"
        with pytest.raises(OutputError, match="Another mapgen run"), lock_folder(tmp_path / "out"):
            pass
        other.kill()
    for _ in range(2):
        with lock_folder(tmp_path / "out"):
            pass


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "out").write_text("notes", encoding="utf-8")
    with pytest.raises(InputError, match="Give another output folder"), lock_folder(tmp_path / "out"):
        pass
