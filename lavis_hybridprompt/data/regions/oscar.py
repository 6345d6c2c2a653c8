"""Oscar's VQA release: `<split>_img_frcnn_feats.pt`, a dict of each image id's rows of 2,054 numbers."""

from pathlib import Path

from lavis_hybridprompt.data.regions.lookups import Lookups
from lavis_hybridprompt.data.regions.regions import Regions, split_joined
from lavis_hybridprompt.data.regions.torch_files import TensorFile, is_torch_file
from lavis_hybridprompt.errors import InputError

FEATURES = "_img_frcnn_feats.pt"
TAGS = "_qla_mrcnn.json"
"""The question files that Oscar's VQA recipe reads. Their tags are from a detector of COCO's classes."""


class OscarReader:
    detector = "oscar"
    has_tags = False

    def __init__(self, paths: list[Path], lookups: Lookups) -> None:
        self._lookups = lookups
        self._files: dict[str, TensorFile] = {}
        # Splits overlap: test-dev is part of test, and there is a train+val.
        for file in map(TensorFile, paths):
            for key in file.names():
                self._files.setdefault(key, file)
        splits = [path.with_name(path.name.removesuffix(FEATURES)) for path in paths]
        beside = (Path(f"{split}{year}{TAGS}") for split in splits for year in ("", "2014"))
        self.tag_files = [path for path in beside if path.is_file()]

    def places(self) -> dict[str, str]:
        return {key: f"{file.path}, image '{key}'" for key, file in self._files.items()}

    def read(self, key: str) -> Regions:
        rows = self._files[key].read(key)
        if rows.ndim != 2:
            raise InputError(f"expected one row for each region; got shape {rows.shape}")
        return split_joined(rows, self._lookups.tags(None))


def open_oscar(path: Path, lookups: Lookups) -> OscarReader | None:
    paths = sorted(path.glob(f"[!.]*{FEATURES}")) if path.is_dir() else [path] * is_torch_file(path)
    return OscarReader(paths, lookups) if paths else None
