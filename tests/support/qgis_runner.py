"""Runs a script in real QGIS, which has a Python of its own."""

import json
import os
import subprocess
import tempfile
import textwrap
from pathlib import Path

HOST = Path(__file__).with_name("qgis_host.py")


def run_in_qgis(script, **values):
    """Return what the script puts in `result`. It sees `values` as globals, beside those of qgis_host.py.

    MAPGEN_QGIS_PYTHON names an interpreter that can import qgis. The default suits Debian's python3-qgis.
    """
    python = os.environ.get("MAPGEN_QGIS_PYTHON", "/usr/bin/python3")
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.json")
        job = {"script": textwrap.dedent(script), "values": values, "answer": answer}
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PROJ_", "GDAL_", "QT_"))}
        done = subprocess.run(
            [python, "-I", str(HOST)],
            input=json.dumps(job, default=str),
            env=inherited | {"QT_QPA_PLATFORM": "offscreen", "QGIS_CUSTOM_CONFIG_PATH": folder},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, f"QGIS failed. Is python3-qgis installed for {python}?\n{done.stderr}"
        return json.loads(answer.read_text(encoding="utf-8"))
