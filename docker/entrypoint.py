"""The image's entry point. It works in the current folder, on `data` and `out`.

batch [FLAGS]    map `data` into `out`, or run the demo if nothing names a place; FLAGS alone mean the same
api [FLAGS]      serve the map in `out`, or else the imagery in `data`, or else only uploads
PROGRAM ...      one of PROGRAMS
anything else    the arguments of `mapgen`
"""

import os
import shlex
import sys
from pathlib import Path

from mapgen.errors import InputError, LimitError
from mapgen.imagery.discover import find_rasters

DATA, OUT = Path("data"), Path("out")
PROGRAMS = ("mapgen", "dask", "torchrun", "horovodrun", "python", "sh")
OSM_ENDINGS = (".pbf", ".osm", ".osm.gz", ".osm.bz2")
PLACE_FLAGS = ("--bbox", "--area", "--place", "--imagery")


def become_owner(reference: Path) -> None:
    """Give up root for the user who owns a file of the host, so that what is written is theirs."""
    owner = reference.stat()
    for folder in (DATA, OUT):
        # Docker makes a missing folder as root. One that holds anything is left as it is.
        if folder.stat().st_uid == 0 and not any(folder.iterdir()):
            os.chown(folder, owner.st_uid, owner.st_gid)
    if owner.st_uid != 0:  # in a rootless engine, root already stands for the user
        os.setgroups([])
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)


def data_files() -> list[Path]:
    return sorted(path for path in DATA.rglob("*") if not path.is_dir() and not path.name.startswith("."))


def has_imagery() -> bool:
    try:
        return bool(find_rasters([DATA]))
    except InputError as error:
        return isinstance(error, LimitError)  # which mapgen then reports


def batch(flags: list[str]) -> list[str]:
    named = os.environ.get("MAPGEN_RECIPE")
    files = data_files()
    recipes = [str(path) for path in files if path.parent == DATA and path.suffix in (".yaml", ".yml")]
    if len(recipes) > 1 and not named:
        print(
            f"There are several recipes ({', '.join(recipes)}). Name one in MAPGEN_RECIPE.", file=sys.stderr
        )
        sys.exit(2)
    if named or recipes:
        return ["run", named or recipes[0]]
    has_place = any(flag.partition("=")[0] in PLACE_FLAGS for flag in flags)
    imagery = [] if has_place and not has_imagery() else [str(DATA)]
    if osm := [f"--osm={path}" for path in files if path.name.lower().endswith(OSM_ENDINGS)]:
        return ["run", *(["--imagery", *imagery] if imagery else []), *osm]
    return ["predict", *imagery] if files or has_place else ["demo"]


def api() -> list[str]:
    if (OUT / "map.gpkg").is_file():
        return ["serve", str(OUT)]
    return ["serve", "--imagery", str(DATA)] if has_imagery() else ["serve"]


def command(arguments: list[str]) -> list[str]:
    first, *rest = arguments or ["--help"]
    if first.startswith("-") and first != "--help":
        first, rest = "batch", arguments  # `docker compose run batch FLAGS` replaces the whole command
    if first == "batch":
        return ["mapgen", *batch(rest), "--out", str(OUT), *rest]
    if first == "api":
        return ["mapgen", *api(), *rest]
    return arguments if first in PROGRAMS else ["mapgen", first, *rest]


def main() -> None:
    if (reference := os.environ.get("MAPGEN_OWNER_FILE")) and os.geteuid() == 0:
        become_owner(Path(reference))
    chosen = command(sys.argv[1:])
    print("+", shlex.join(chosen), file=sys.stderr, flush=True)
    os.execvp(chosen[0], chosen)


if __name__ == "__main__":
    main()
