"""The pages' templates, which escape all text and refuse a missing value."""

from collections.abc import Callable

from jinja2 import Environment, PackageLoader, StrictUndefined


def templates(**filters: Callable[..., object]) -> Environment:
    environment = Environment(
        loader=PackageLoader("lavis_hybridprompt.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(filters)
    return environment
