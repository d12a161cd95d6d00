"""What programs may rely on, one line each. `python -m tests.compatibility.surface` adds to the snapshot."""

import dataclasses
import inspect
import tempfile
from pathlib import Path

import typer.main
from pydantic import BaseModel

import mapgen
from mapgen.cli.commands import app
from tests.support.models import colour_model
from tests.support.service import running, service_for

SNAPSHOT = Path(__file__).with_name("surface.txt")


def _fields(name, model):
    for field, info in model.model_fields.items():
        yield f"{name}.{field}"
        if inspect.isclass(info.annotation) and issubclass(info.annotation, BaseModel):
            yield from _fields(f"{name}.{field}", info.annotation)


def python_api():
    for name in mapgen.__all__:
        item = getattr(mapgen, name)
        yield f"api {name}"
        if inspect.isfunction(item):
            for place, parameter in enumerate(inspect.signature(item).parameters.values()):
                position = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {place}"
                need = "required" if parameter.default is parameter.empty else "optional"
                yield f"api {name}({parameter.name}){position} {need}"
        elif dataclasses.is_dataclass(item):
            yield from (f"api {name}.{field.name}" for field in dataclasses.fields(item))
        elif issubclass(item, BaseModel):
            yield from _fields(f"api {name}", item)


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        if not command.hidden:
            yield from (f"flag {name} {flag}" for parameter in command.params for flag in parameter.opts)


def routes(client):
    paths = client.get("/openapi.json").json()["paths"]
    return [f"route {method.upper()} {path}" for path, methods in paths.items() for method in methods]


def current(folder):
    with running(service_for(model=colour_model(folder))) as client:
        return {*python_api(), *flags(), *routes(client)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = current(Path(scratch)) | set(SNAPSHOT.read_text(encoding="utf-8").splitlines())
    SNAPSHOT.write_text("\n".join(sorted(lines)) + "\n", encoding="utf-8")
