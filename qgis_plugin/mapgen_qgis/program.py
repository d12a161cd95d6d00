"""Finding the mapgen program, and starting it outside of QGIS's Python."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from qgis.PyQt.QtCore import QProcess, QProcessEnvironment

from . import settings
from .errors import PluginError

_SCRIPTS = "Scripts" if os.name == "nt" else "bin"
INSTALL_COMMANDS = (
    'py -3 -m venv "%USERPROFILE%\\mapgen-lite"\n"%USERPROFILE%\\mapgen-lite\\Scripts\\pip" install .\\lite'
    if os.name == "nt"
    else "python3 -m venv ~/mapgen-lite\n~/mapgen-lite/bin/pip install ./lite"
)
# QGIS sets these for its own Python, GDAL and PROJ. They would break another's.
_OF_QGIS = ("PYTHONHOME", "PYTHONPATH", "GDAL_DATA", "GDAL_DRIVER_PATH", "PROJ_LIB", "PROJ_DATA")
_POINT_AT_IT = "Choose it under Plugins > mapgen > Set Up, or set MAPGEN_PROGRAM."


def find_program() -> str:
    return locate(settings.read("program"))


def locate(named: str) -> str:
    """`named` is the program, the Python environment that holds it, or empty to search."""
    if named := named or os.environ.get("MAPGEN_PROGRAM", ""):
        path = Path(named.strip().strip('"')).expanduser()  # Windows copies a path with quotes
        if found := shutil.which(str(path)) or _in_folders([path, path / _SCRIPTS]):
            return found
        raise PluginError(f"There is no mapgen program at {path}. {_POINT_AT_IT}")
    # A QGIS that was started from its icon lacks the shell's PATH.
    usual = [Path.home() / "mapgen-lite" / _SCRIPTS, Path.home() / ".local" / "bin"]
    if found := shutil.which("mapgen") or _in_folders(usual):
        return found
    raise PluginError(
        "The program mapgen was not found. To install it, run this in mapgen's source folder, with "
        f"Python 3.11 or later:\n{INSTALL_COMMANDS}\nIs it installed elsewhere? {_POINT_AT_IT}"
    )


def _in_folders(folders: Sequence[Path]) -> str | None:
    return shutil.which("mapgen", path=os.pathsep.join(map(str, folders)))


def start(program: str, arguments: Sequence[str], *, variables: Mapping[str, str] | None = None) -> QProcess:
    """The process reads as one stream of UTF-8. It belongs to the calling thread."""
    environment = QProcessEnvironment.systemEnvironment()
    for name in _OF_QGIS:
        environment.remove(name)
    for name, value in {"PYTHONIOENCODING": "utf-8", **(variables or {})}.items():
        environment.insert(name, value)
    process = QProcess()
    process.setProcessEnvironment(environment)
    process.setProcessChannelMode(QProcess.ProcessChannelMode.MergedChannels)
    process.start(program, list(arguments))
    if not process.waitForStarted():
        raise PluginError(f"Cannot start {program}: {process.errorString()}. {_POINT_AT_IT}")
    process.closeWriteChannel()
    return process


def is_running(process: QProcess) -> bool:
    return bool(process.state() != QProcess.ProcessState.NotRunning)


def read_lines(process: QProcess) -> Iterator[str]:
    """Those that are complete by now, but not the empty ones."""
    while process.canReadLine() or (not is_running(process) and process.bytesAvailable()):
        if line := bytes(process.readLine()).decode(errors="replace").rstrip():
            yield line


def ask_to_stop(process: QProcess) -> None:
    # On Windows, a program without a window cannot be asked. mapgen resumes after a kill too.
    if os.name == "nt":
        process.kill()
    else:
        process.terminate()
