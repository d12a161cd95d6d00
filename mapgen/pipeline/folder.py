"""The output folder of a command."""

from pathlib import Path

from mapgen.config.recipe import Recipe
from mapgen.errors import InputError


def output_folder(recipe: Recipe) -> Path:
    if recipe.out is None:
        raise InputError("Nothing says where the results go. Give --out DIR.")
    if recipe.out.exists() and not recipe.out.is_dir():
        raise InputError(f"{recipe.out} is a file. Give a folder as --out.")
    return recipe.out
