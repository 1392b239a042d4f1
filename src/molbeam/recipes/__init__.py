"""Recipes: all that is particular to a data set. docs/recipes.md shows how to write one."""

import functools
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from molbeam.errors import UserError
from molbeam.manifests import ModelManifest, digest
from molbeam.recipes.base import Need, Recipe
from molbeam.recipes.tabular import TableRecipe
from molbeam.records import Input
from molbeam.settings import flag

__all__ = ["BUILT_IN", "DEFAULT", "Input", "Need", "Recipe", "TableRecipe", "find_recipe", "recipe_of"]

BUILT_IN = ("molecules", "structures", "taxi")
DEFAULT = BUILT_IN[0]


@functools.cache
def find_recipe(reference: str) -> type[Recipe]:
    """By a built-in name, the path of a Python file, or a module's name."""
    module = _import(reference)
    defined = [
        value
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Recipe) and value.__module__ == module.__name__
    ]
    named = [recipe for recipe in defined if "name" in vars(recipe)]
    if len(named) != 1:
        raise UserError(f"{reference} must define one Recipe class that has a `name`; it defines {len(named)}.")
    return named[0]


def recipe_of(model: ModelManifest, asked: Recipe) -> Recipe:
    """The recipe that reads records for a model, with the model's reading settings.

    Code is never loaded on a manifest's word, so a recipe that is not built in must be named by the user.
    """
    settings, recipe = asked.settings, asked
    if asked.name != model.recipe:
        if settings.given("recipe") or model.recipe not in BUILT_IN:
            raise UserError(
                f"`{asked.model_name}` was trained with the {model.recipe} recipe. Name that recipe, or its file."
            )
        kind = find_recipe(model.recipe)
        values: dict[str, Any] = dict(settings) | {"recipe": model.recipe}
        recipe = kind(kind.settings_class.model_construct(set(settings.model_fields_set), **values))
    taken = {}
    for name in recipe.settings.names_in("reading"):
        trained_with = model.settings.get(name, getattr(recipe.settings, name))
        if not settings.given(name):
            taken[name] = trained_with
        elif name not in ("label", "id_field") and getattr(settings, name) != trained_with:
            raise UserError(
                f"Version {model.version} was trained with {flag(name)} {trained_with}. Leave the option out."
            )
    return recipe.with_settings(taken)


def _import(reference: str) -> ModuleType:
    unknown = UserError(f"There is no recipe `{reference}`. Use {', '.join(BUILT_IN)}, a .py file or a module.")
    if not reference.endswith(".py"):
        name = f"{__name__}.{reference}" if reference in BUILT_IN else reference
        if not all(part.isidentifier() for part in name.split(".")):
            raise unknown
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if error.name and f"{name}.".startswith(f"{error.name}."):
                raise unknown from None
            raise
    path = Path(reference).expanduser().resolve()
    spec = importlib.util.spec_from_file_location(f"molbeam_recipe_{digest(str(path))}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise unknown
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
