import re
from pathlib import Path

import pytest
from vqa_layouts import write_lavis_cache

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.metrics.scoring import score_answer
from lavis_hybridprompt.training.recipe import Recipe

DATA = (
    "datasets:\n  coco_vqa:\n    build_info:\n      annotations:\n        train:\n          storage: a.csv\n"
)
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.fixture
def read(tmp_path):
    (tmp_path / "data.yaml").write_text(DATA)

    def read(text, *options, layers=()):
        (tmp_path / "recipe.yaml").write_bytes(text.encode())
        return Recipe.read(tmp_path / "recipe.yaml", options, *layers)

    return read


def test_options_beat_layers_which_beat_the_file_which_beats_its_base(read, tmp_path):
    (tmp_path / "base.yaml").write_text("run: {seed: 1, max_epoch: 1, max_steps: 1, log_freq: 1}")
    text = "extends: [data.yaml, base.yaml]\nrun: {max_epoch: 2, max_steps: 2, log_freq: 2}"
    run = read(text, "run.log_freq=4", layers=[{"run": {"max_steps": 3, "log_freq": 3}}]).run
    assert (run.seed, run.max_epoch, run.max_steps, run.log_freq) == (1, 2, 3, 4)


def test_paths_start_at_the_working_folder_and_only_named_splits_exist(read):
    recipe = read(DATA + "run: {output_dir: out}")
    assert recipe.run.output_dir == Path.cwd() / "out"
    assert recipe.data.files == {"train": [Path.cwd() / "a.csv"]}


def test_a_users_file_replaces_all_the_data_and_is_not_interpolated(read):
    layer = {"datasets": {"coco_vqa": {"build_info": {"annotations": {"val": {"storage": "/${x}.csv"}}}}}}
    assert read(DATA, layers=[layer]).data.files == {"val": [Path("/${x}.csv")]}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + DATA.replace("\n", "\r\n"),
        DATA.replace(" ", "\xa0"),
        "---\nextends:\nmodel:\n  # arch: tcf\nrun:\n" + DATA,
    ],
    ids=["windows", "pasted", "empty sections"],
)
def test_how_a_recipe_was_saved_changes_nothing(read, text):
    assert read(text) == read(DATA)


def test_a_rate_needs_no_point(read):
    assert read(DATA + "run: {init_lr: 2e-5}", "run.head_lr=1e-4").run.init_lr == 2e-5


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("run.max_epochs=2", "run: unknown key 'max_epochs'; did you mean 'max_epoch'?"),
        ("max_epoch=2", "did you mean 'run.max_epoch'?"),
        ("run.tune=all", "did you mean 'model.tune'?"),
        ("model.init_lr=1", "did you mean 'run.init_lr'?"),
        ("run.shots=2", "did you mean 'datasets.coco_vqa.shots'?"),
        ("model.checkpont=x", "did you mean 'model.checkpoint'?"),
        ("extend=x", "did you mean 'extends'?"),
        ("run.adversarial.epoch=2", "did you mean 'epochs'?"),
        ("model.arch=TCF", "did you mean 'tcf'?"),
        ("model.model_type=large", "model.model_type: unknown 'large'"),
        ("model.checkpoint=absent", "absent is not a model folder"),
        ("run.resume_ckpt_path=x", "model.checkpoint"),
        ("run.max_epoch=yes", "run.max_epoch: it is not a switch"),
        ("run.max_epoch=0", "run.max_epoch: Input should be greater than 0, not 0"),
        ("run.init_lr=.nan", "run.init_lr"),
        ("run.adversarial=2", "run.adversarial: expected keys"),
        ("run.lr_sched=linear_warmup_step_lr", "run.lr_sched"),
        ("run.prompt=Q", "builds its own input"),
        ("run.valid_splits=[test]", "run.valid_splits: a list of val"),
        ("run.test_splits=[test]", "no data set has it"),
        ("model.finetuned=x.pth", "model.weights"),
        ("datasets.okvqa={}", "did you mean 'ok_vqa'?"),
        ("datasets.gqa={}", "choose from: balanced_testdev, balanced_val"),
        ("datasets.vg_vqa=3", "datasets.vg_vqa: expected keys"),
        ("run.device=[", "not valid YAML"),
        ("run.seed=${absent}", "absent"),
        ("run.seed", "key=value"),
        ("=3", "key=value"),
    ],
)
def test_a_bad_option(read, option, expected):
    with pytest.raises(InputError, match=re.escape(expected)):
        read(DATA, option)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "holds the sections"),
        ("- model", "holds the sections"),
        ("run:\n\tseed: 1", "line 2"),
        ("run:\n  seed: 1\n  seed: 2", "line 3: found duplicate key seed"),
        ("run: !!python/object/apply:print [x]", "line 1"),
        ("run: {seed: !!int x}", "invalid literal"),
        ("run: &a {seed: *a}", "not valid YAML"),
        ("run: {device: '${'}", "recipe.yaml"),
        (DATA + "run: [1]", "recipe.yaml"),
        ("extends: recipe.yaml", "extends itself"),
        ("extends: 5", "No such file"),
        pytest.param(ALIASES, "at most 10,000 values", id="aliases"),
        pytest.param("#" * 100_001, "at most 100,000 characters", id="long"),
    ],
)
def test_a_bad_file(read, tmp_path, text, expected):
    with pytest.raises(InputError, match=expected) as raised:
        read(text)
    assert str(raised.value).startswith(str(tmp_path / "recipe.yaml"))
    assert "\n" not in str(raised.value)


def test_all_bad_keys_are_reported_at_once(read):
    with pytest.raises(InputError) as raised:
        read(DATA, "run.resume_ckpt_path=x", "run.sed=1", "model.tnue=all", "datasets.coco_vqa.shot=1")
    lines = str(raised.value).splitlines()
    assert len(lines) == 4
    assert all(any(key in line for line in lines) for key in ("resume_ckpt_path", "sed", "tnue", "'shot'"))


STOCK = """
model: {arch: hybrid_prompt, model_type: base, load_finetuned: false}
datasets:
  coco_vqa: {vis_processor: {train: {name: blip_image_train}}}
run: {task: vqa, amp: false, resume_ckpt_path: null, num_beams: 3, device: cuda, train_splits: [train],
      test_splits: [test], lr_sched: linear_warmup_cosine_lr, world_size: 1, dist_url: "env://"}
cache_root: /cache
"""


def test_a_stock_recipe_reads_as_one_of_ours_and_says_what_is_replaced(read):
    recipe, ours = read(STOCK), read(DATA)
    assert (recipe.model, recipe.run, ours.replaced) == (ours.model, ours.run, "")
    assert "\n" not in recipe.replaced
    assert all(key in recipe.replaced for key in ("vis_processor", "amp", "num_beams", "lr_sched", "device"))
    assert {split: paths[0] for split, paths in recipe.data.files.items()} == {
        split: Path(f"/cache/coco/annotations/vqa_{split}.json") for split in ("train", "test")
    }
    assert recipe.data.answer_list.name == "answer_list.json"
    assert read(STOCK, "run.inference_method=generate").data.answer_list is None


def test_a_stock_recipes_own_files_replace_the_defaults_split_by_split(read):
    train = "datasets.coco_vqa.build_info.annotations.train"
    files = read(STOCK, f"{train}.storage=mine/train.json", f"{train}.url=mine/train.json").data.files
    assert files["train"] == [Path("/cache/mine/train.json")] and files["test"][0].name == "vqa_test.json"


def test_a_users_file_brings_no_stock_answer_list(read):
    assert read(STOCK, layers=[{"datasets": {"coco_vqa": {}}}]).data.answer_list is None


def test_any_data_set_may_give_a_key_of_the_whole_run(read):
    assert read(DATA, "datasets.vg_vqa.shots=5").data.shots == 5
    with pytest.raises(InputError, match="shots holds for all the data sets"):
        read(DATA, "datasets.vg_vqa.shots=5", "datasets.coco_vqa.shots=6")


def test_aokvqa_is_open_and_scored_by_its_own_rule(read, squares, tmp_path):
    root = write_lavis_cache(squares, tmp_path / "lavis")
    splits = read("datasets: {aok_vqa: }", f"cache_root={root}").datasets.read()
    assert not any(row.choices for rows in splits.values() for row in rows)
    row = splits["val"][0]  # two annotators agree, which VQA's rule would score 0.6
    assert score_answer(row, row.answers[0], "vqa_accuracy") == pytest.approx(2 / 3)
