"""`mapgen serve DIR --review`, started for the panel."""

from __future__ import annotations

import re
import secrets
from pathlib import Path

from qgis.core import Qgis, QgsMessageLog
from qgis.PyQt.QtCore import QEventLoop

from ..errors import PluginError
from ..program import ask_to_stop, find_program, is_running, read_lines, start
from ..service import Service

_ANNOUNCEMENT = re.compile(r"Serving on (http://[\d.]+:\d+)")
_STOPPING_MS = 10_000


class OwnService:
    def __init__(self, folder: Path) -> None:
        # Other users of this computer can reach its loopback.
        self._token = secrets.token_urlsafe()
        variables = {
            "MAPGEN_TOKEN": self._token,
            "MAPGEN_TILE_TOKEN": secrets.token_urlsafe(),
            "COLUMNS": "1000",
        }
        arguments = ["serve", str(folder), "--review", "--port=0", "--device=cpu"]
        self._process = start(find_program(), arguments, variables=variables)

    def connect(self) -> Service:
        """Waits until it listens. QGIS's events go on meanwhile."""
        process, loop, said = self._process, QEventLoop(), ""
        process.readyRead.connect(loop.quit)
        process.finished.connect(loop.quit)
        while True:
            said += "".join(f"{line}\n" for line in read_lines(process))
            if found := _ANNOUNCEMENT.search(said):
                process.readyRead.connect(self._log)
                return Service(found[1], self._token)
            if not is_running(process):
                QgsMessageLog.logMessage(said, "mapgen", Qgis.MessageLevel.Warning, False)
                raise PluginError(
                    said.splitlines()[-1].removeprefix("Error: ") if said else "mapgen ended at once."
                )
            loop.exec()

    def stop(self) -> None:
        """Nothing is lost by a kill: a decision is on disk before its reply."""
        ask_to_stop(self._process)
        if is_running(self._process) and not self._process.waitForFinished(_STOPPING_MS):
            self._process.kill()
            self._process.waitForFinished()

    def _log(self) -> None:
        for line in read_lines(self._process):
            QgsMessageLog.logMessage(line, "mapgen", Qgis.MessageLevel.Info, False)
