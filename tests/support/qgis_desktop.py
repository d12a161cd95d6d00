"""The real QGIS desktop and qgis_process, on a display of their own, with the plugin installed from its zip.

MAPGEN_QGIS_BIN names the folder of both. The default suits Debian's package `qgis`.
"""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
QGIS_BIN = Path(os.environ.get("MAPGEN_QGIS_BIN", "/usr/bin"))
HOST = Path(__file__).with_name("qgis_desktop_host.py")
# QGIS would otherwise go online for news, its version, plugins and fonts. Releases differ in the keys.
OFFLINE = r"""
[core]
NewsFeed\httpsfeedqgisorg\disabled=true
httpsfeedqgisorg\disabled=true
[fonts]
downloadMissingFonts=false
[qgis]
checkVersion=false
[app]
plugin_installer\checkOnStart=false
[plugins]
automatically-check-for-updates=false
[plugin-manager]
automatically-check-for-updates=false
"""


def write_program(path):
    """This source tree's mapgen, as pip would install it."""
    path.parent.mkdir(parents=True)
    start = f"import sys\nsys.path.insert(0, {str(ROOT)!r})\nfrom mapgen.cli import main\n"
    path.write_text(f"#!{sys.executable}\n{start}if __name__ == '__main__': main()\n", encoding="utf-8")
    path.chmod(0o755)
    return path


class Desktop:
    def __init__(self, folder, display):
        self.folder, self.log = folder, folder / "qgis.log"
        self.program = write_program(folder / "an environment" / "bin" / "mapgen")
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("QT_", "PYTHON", "MAPGEN_"))}
        self.environment = kept | {
            "HOME": str(folder),
            "PATH": f"{QGIS_BIN}:/usr/bin:/bin",
            "DISPLAY": display,
            "QT_QPA_PLATFORM": "xcb",
            "QGIS_CUSTOM_CONFIG_PATH": str(folder),
            "MAPGEN_PROGRAM": str(self.program),
        }

    def run(self, script, **values):
        """Return what the script puts in `result`. It sees `values`, and all names of earlier scripts."""
        job = {"script": textwrap.dedent(script), "values": values}
        print(json.dumps(job, default=str), file=self.process.stdin, flush=True)
        line = self.answers.readline()
        assert line, f"QGIS ended.\n{self.log.read_text(errors='replace')[-3000:]}"
        answer = json.loads(line)
        assert not answer["errors"], "\n".join(answer["errors"])
        return answer["result"]

    def qgis_process(self, algorithm, **parameters):
        words = [f"--{name}={value}" for name, value in parameters.items()]
        # Debian 12's qgis_process is a script that adds an option which the program refuses.
        found = (QGIS_BIN / name for name in ("qgis_process.bin", "qgis_process"))
        command = [next(filter(Path.exists, found)), "run", f"mapgen:{algorithm}", *words]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=600)


@contextmanager
def open_desktop(folder):
    """Under Qt's offscreen platform, the desktop crashes for want of a clipboard."""
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1400x900x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as screen:
        try:
            with _running(Desktop(folder, f":{screen.stdout.readline().strip()}")) as desktop:
                yield desktop
        finally:
            screen.terminate()


@contextmanager
def _running(desktop):
    folder, archive = desktop.folder, desktop.folder / "mapgen_qgis.zip"
    subprocess.run([sys.executable, ROOT / "qgis_plugin" / "build.py", archive], check=True)
    (folder / "offline.ini").write_text(OFFLINE, encoding="utf-8")
    reading, writing = os.pipe()
    command = ["qgis", "--nologo", "--noversioncheck", "--globalsettingsfile", folder / "offline.ini"]
    with desktop.log.open("wb") as log, os.fdopen(reading, encoding="utf-8") as desktop.answers:
        desktop.process = subprocess.Popen(
            [*command, "--code", HOST],
            env=desktop.environment | {"ANSWERS_FD": str(writing)},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[writing],
            text=True,
        )
        os.close(writing)
        try:
            desktop.run("install(archive)", archive=archive)
            yield desktop
        finally:
            desktop.process.stdin.close()
            desktop.process.wait(60)
