"""The recipes and configs that come with the package."""

from pathlib import Path

_FOLDERS = ("projects", "configs")
_PACKAGE = Path(__file__).parent
# A wheel holds them inside the package, and a checkout beside it.
_ROOT = _PACKAGE if (_PACKAGE / _FOLDERS[0]).is_dir() else _PACKAGE.parent


def or_shipped(name: str | Path, folder: Path = Path()) -> Path:
    """The user's file `folder / name`, or if there is none, a shipped one such as projects/tcf.yaml."""
    own, shipped = folder / name, _ROOT / name
    is_shipped = any(shipped.is_relative_to(_ROOT / top) for top in _FOLDERS) and shipped.is_file()
    return shipped if is_shipped and not own.exists() else own
