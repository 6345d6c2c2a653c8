"""LAVIS is optional and takes seconds to import, so it is loaded only for what needs it."""

from functools import cache
from importlib.util import find_spec

from lavis_hybridprompt.errors import InputError


@cache
def load_plugin() -> str | None:
    """None once LAVIS and the plugin are imported; else what is lacking, as the end of a sentence."""
    if find_spec("lavis") is None:
        return "the extra [lavis]: pip install '.[lavis]' in the package's clone"
    try:
        import lavis_hybridprompt.plugin  # noqa: F401
    except Exception as error:  # another package's upgrade can break LAVIS's imports in any way
        return f"LAVIS, which is installed but cannot be imported ({type(error).__name__}: {error})"
    return None


def require_plugin_for(arch: str) -> None:
    if arch == "lavis" and (lacking := load_plugin()):
        raise InputError(f"One of LAVIS's own models needs {lacking}")
