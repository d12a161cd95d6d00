"""The example notebook, in a real Jupyter kernel and with the shipped model."""

import base64
import io
import re
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

NOTEBOOK = Path(__file__).parents[2] / "examples" / "notebook.ipynb"


def test_the_example_runs_and_shows_its_maps(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / NOTEBOOK.name)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    pictures = [output.data["image/png"] for output in outputs if "image/png" in output.get("data", ())]
    assert [min(Image.open(io.BytesIO(base64.b64decode(data))).size) > 500 for data in pictures] == [
        True,
        True,
    ]
    printed = "".join(output.get("text", "") for output in outputs)
    assert 350 < int(re.search(r"Across the town: (\d+) m", printed)[1]) < 900
    assert re.search(r"Buildings in each chip: \[[1-9]\d*, [1-9]\d*\]", printed)
