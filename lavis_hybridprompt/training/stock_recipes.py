"""Porting a recipe that was written for LAVIS's own task and runner. LAVIS need not be installed."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lavis_hybridprompt.errors import InputError, did_you_mean

Section = dict[str, Any]

_COCO_VAL = "vqa_val_eval answer_list v2_OpenEnded_mscoco_val2014_questions v2_mscoco_val2014_annotations"
_OKVQA_TEST = "vqa_val_eval answer_list OpenEnded_mscoco_val2014_questions mscoco_val2014_annotations"
_AOKVQA_LIST = "specialized_vocab_train_lavis"
_GQA = {"train": "train_balanced_questions", "test": "test_balanced_questions"}
STOCK_FILES: Mapping[str, tuple[str, str, Mapping[str, Mapping[str, str]]]] = {
    "coco_vqa": (
        "coco",
        "coco",
        {
            "default": {"train": "vqa_train vqa_val", "val": _COCO_VAL, "test": "vqa_test answer_list"},
            "eval": {"val": _COCO_VAL},
        },
    ),
    "ok_vqa": ("okvqa", "coco", {"default": {"train": "okvqa_train", "test": _OKVQA_TEST}}),
    "aok_vqa": (
        "aokvqa",
        "coco",
        {
            "default": {
                "train": "aokvqa_v1p0_train",
                "val": f"aokvqa_v1p0_val {_AOKVQA_LIST}",
                "test": f"aokvqa_v1p0_test {_AOKVQA_LIST}",
            }
        },
    ),
    # LAVIS's default type would score on A-OKVQA's files.
    "gqa": (
        "gqa",
        "gqa",
        {
            "balanced_val": {**_GQA, "val": "val_balanced_questions"},
            "balanced_testdev": {**_GQA, "val": "testdev_balanced_questions"},
        },
    ),
    "vg_vqa": ("vg", "vg", {"default": {"train": "vg_qa"}}),
}
"""Where each builder keeps its annotations and its images, and each type's JSON files by split."""

_STOCK_NAMES = {
    "task": (("vqa", "aok_vqa", "gqa"), "hybrid_vqa"),
    "runner": (("runner_base",), "hybrid_runner"),
    "lr_sched": (("linear_warmup_cosine_lr",), "hybrid_warmup_cosine"),
}
_REPLACED = {
    **dict.fromkeys(
        ("inference_method", "num_beams", "max_len", "min_len", "num_ans_candidates"), "an exact search"
    ),
    **dict.fromkeys(("distributed", "world_size", "use_dist_eval_sampler"), "the launcher's processes"),
    "amp": "model.precision",
    "warmup_lr": "a warm-up from 0",
}
_REFUSED = {
    "resume_ckpt_path": "the same command resumes by itself; model.checkpoint names a model to start from",
    "prompt": "the model builds its own input from the question",
    "train_dataset_ratios": "each row of each data set is seen once an epoch",
    "max_iters": "use run.max_steps",
}
_SPLITS = {"train_splits": ["train"], "valid_splits": ["val"], "test_splits": ["val", "test"]}


def stock_build_info(name: str, kind: str) -> Section:
    """As LAVIS's default config of that builder and type has it."""
    folder, images, kinds = STOCK_FILES[name]
    splits = {
        split: {"storage": [f"{folder}/annotations/{stem}.json" for stem in stems.split()]}
        for split, stems in kinds[kind].items()
    }
    return {"annotations": splits, "images": {"storage": f"{images}/images/"}}


@dataclass(frozen=True)
class StockDefaults:
    """Where a stock recipe's files lie. The plugin gives those of the installed LAVIS."""

    cache_root: Path = Path("/export/home/.cache/lavis")
    build_info: Callable[[str, str], Section] = stock_build_info


@dataclass
class Port:
    values: Section
    """The recipe in our own keys."""
    faults: list[str] = field(default_factory=list)
    replaced: dict[str, list[str]] = field(default_factory=dict)
    """LAVIS's keys, by what takes their place."""
    uses_cache_root: bool = False

    @classmethod
    def of(cls, recipe: Mapping[str, Any], defaults: StockDefaults) -> "Port":
        port = cls(deepcopy(dict(recipe)))
        root = Path(str(port.values.pop("cache_root", None) or defaults.cache_root)).expanduser()
        model, run, datasets = (_keys(port.values, name) for name in ("model", "run", "datasets"))
        if "load_finetuned" in model:
            port._note("model.weights", "model.load_finetuned")
        generates = run.get("inference_method") == "generate"
        wanted = port._wanted_splits(run)
        port._port_run(run)
        for name in (name for name in STOCK_FILES if name in datasets):
            datasets[name] = {} if datasets[name] is None else datasets[name]
            try:
                port._port_dataset(
                    name, _keys(datasets, name), wanted, StockDefaults(root, defaults.build_info)
                )
            except InputError as error:
                port.faults.append(f"datasets.{name}.type: {error}")
        splits = [_keys(datasets, name, "build_info", "annotations") for name in datasets]
        if wanted and any(splits):
            absent = sorted(set(wanted).difference(*splits))
            port.faults += [f"run: the split {split} is named, but no data set has it" for split in absent]
            for own in splits:
                for split in {"train", "val", "test"}.difference(wanted):
                    own.pop(split, None)
        port._port_answer_lists(splits, generates=generates)
        return port

    @property
    def summary(self) -> str:
        parts = (f"{', '.join(dict.fromkeys(keys))} by {ours}" for ours, keys in self.replaced.items())
        return f"Replaced LAVIS's {'; '.join(parts)}." if self.replaced else ""

    def _note(self, ours: str, theirs: str) -> None:
        self.replaced.setdefault(ours, []).append(theirs)

    def _wanted_splits(self, run: Section) -> list[str] | None:
        """None if the recipe names none: then all count."""
        named = {key: run.pop(key) or [] for key in _SPLITS if key in run}
        wanted = []
        for key, splits in named.items():
            if isinstance(splits, list) and all(split in _SPLITS[key] for split in splits):
                wanted += splits
            else:
                self.faults.append(f"run.{key}: a list of {' or '.join(_SPLITS[key])}, not {splits!r:.60}")
        if run.get("evaluate") is True:
            return [split for split in wanted if split != "train"] or None
        return wanted or None

    def _port_run(self, run: Section) -> None:
        if run.get("task") in _STOCK_NAMES["task"][0] and run.get("device") == "cuda":
            run["device"] = "auto"
            self._note("auto", "run.device")
        for key, (theirs, ours) in _STOCK_NAMES.items():
            if run.get(key) in theirs:
                del run[key]
                self._note(ours, f"run.{key}")
        if run.pop("dist_url", "env://") != "env://":
            self._note(_REPLACED["distributed"], "run.dist_url")
        for key in (key for key in _REPLACED if key in run):
            del run[key]
            self._note(_REPLACED[key], f"run.{key}")
        self.faults += [f"run.{key}: {why}" for key, why in _REFUSED.items() if run.pop(key, None)]

    def _port_dataset(
        self, name: str, section: Section, wanted: list[str] | None, defaults: StockDefaults
    ) -> None:
        marks = {
            key: section.pop(key) for key in ("vis_processor", "text_processor", "type") if key in section
        }
        if section.get("data_type") == "images":
            del section["data_type"]
        for key in (key for key in marks if key != "type"):
            self._note("the model's own", key)
        own = _keys(section, "build_info", "annotations")
        for split in own:
            if _keys(own, split).pop("url", None):
                self._note("the files in storage", "url")
        if marks or (name != "coco_vqa" and not own):
            kind, self.uses_cache_root = str(marks.get("type", "default")), True
            _fill_in(name, kind, section, [split for split in wanted or () if split not in own], defaults)

    def _port_answer_lists(self, datasets: list[Section], *, generates: bool) -> None:
        """A model has one list, and one data set's would hide the answers of another."""
        scored = [[_keys(splits, s) for s in ("val", "test") if splits.get(s)] for splits in datasets]
        listing = [[files for files in splits if len(_storage(files)) > 1] for splits in scored if splits]
        lists = {frozenset(str(_storage(files)[1]) for files in splits) for splits in listing}
        if generates or len(lists) > 1:
            for files in (files for splits in listing for files in splits):
                paths = files["storage"]
                files |= {"storage": paths[:1], **({"references": paths[3]} if len(paths) > 3 else {})}
                self._note("open answers", "answer lists")


def _fill_in(name: str, kind: str, section: Section, lacking: list[str], defaults: StockDefaults) -> None:
    """Add the builder's default files, and find relative paths under the cache root, as LAVIS does."""
    info = section.setdefault("build_info", {})
    if not isinstance(info, dict) or not isinstance(splits := info.setdefault("annotations", {}), dict):
        return
    kinds = STOCK_FILES[name][2]
    if kind not in kinds and not splits:
        raise InputError(f"'{kind}' names no files; {did_you_mean(kind, kinds)}")
    stock = defaults.build_info(name, kind if kind in kinds else next(iter(kinds)))
    added = {
        split: {"storage": files["storage"]}
        for split, files in stock["annotations"].items()
        if not splits or (split in lacking and kind in kinds)
    }
    splits |= added
    if added or (defaults.cache_root / stock["images"]["storage"]).is_dir():
        info.setdefault("images", {"storage": stock["images"]["storage"]})

    def placed(path: Any) -> Any:
        stays = not isinstance(path, str) or path.startswith("~") or Path(path).exists()
        return path if stays else str(defaults.cache_root / path)

    for files in (_keys(splits, split) for split in splits):
        files |= {"storage": list(map(placed, _storage(files)))} if "storage" in files else {}
    if "storage" in (images := _keys(info, "images")):
        images["storage"] = placed(images["storage"])
    section.setdefault(
        "if_missing",
        f"A stock recipe's files lie under cache_root, which is {defaults.cache_root}. "
        "Download them as LAVIS's manual says, or add cache_root=FOLDER.",
    )


def _keys(section: Any, *path: str) -> Section:
    """An empty one in place of anything but a mapping, which the settings will then report."""
    for key in path:
        section = section.get(key) if isinstance(section, dict) else None
    return section if isinstance(section, dict) else {}


def _storage(files: Section) -> list[Any]:
    paths = files.get("storage")
    return paths if isinstance(paths, list) else [paths]
