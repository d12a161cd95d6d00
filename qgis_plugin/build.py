"""Writes the zip that QGIS installs: `python qgis_plugin/build.py dist/mapgen_qgis.zip`."""

import sys
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

PACKAGE = Path(__file__).with_name("mapgen_qgis")


def build(target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with ZipFile(target, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in sorted(PACKAGE.rglob("*")):
            if path.suffix in (".py", ".svg", ".txt"):
                archive.write(path, path.relative_to(PACKAGE.parent))


if __name__ == "__main__":
    build(Path(sys.argv[1]))
