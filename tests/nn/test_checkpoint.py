import hashlib
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from small_models import STORED_REGIONS, hybrid_prompt, tcf

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.checkpoint import Checkpoint, relocated, same_weights

LAYER = "bert.encoder.layer.1"


@pytest.fixture
def folder(tiny_bert, tmp_path):
    return shutil.copytree(tiny_bert, tmp_path / "weights")


def rewrite(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


def load_both(weights):
    """Between them, these two use every tensor."""
    hybrid_prompt(weights, **STORED_REGIONS)
    tcf(weights)


@pytest.mark.parametrize("name", ["surprise.weight", f"{LAYER}.output.dense.scale", f"{LAYER}.gate.weight"])
def test_an_unknown_tensor_is_refused(folder, name):
    rewrite(folder, lambda tensors: tensors.update({name: torch.zeros(2)}))
    with pytest.raises(InputError, match="unknown tensor"):
        load_both(folder)


USED = [
    "bert.embeddings.word_embeddings.weight",
    "bert.embeddings.token_type_embeddings.weight",
    f"{LAYER}.intermediate.dense.weight",
    f"{LAYER}.attention.self.key.bias",
    "bert.pooler.dense.weight",
    "cls.predictions.transform.dense.weight",
    "cls.predictions.bias",
]


@pytest.mark.parametrize("name", USED)
def test_a_missing_tensor_is_refused(folder, name):
    rewrite(folder, lambda tensors: tensors.pop(name))
    with pytest.raises(InputError, match=r"model\.safetensors does not fit"):
        load_both(folder)


@pytest.mark.parametrize("name", USED)
def test_a_misshapen_tensor_is_refused(folder, name):
    rewrite(folder, lambda tensors: tensors.update({name: tensors[name][..., :-1].clone()}))
    with pytest.raises(InputError, match=r"model\.safetensors does not fit"):
        load_both(folder)


def test_a_tensor_with_too_few_dimensions_is_refused(folder):
    name = f"{LAYER}.intermediate.dense.weight"
    rewrite(folder, lambda tensors: tensors.update({name: tensors[name].flatten()}))
    with pytest.raises(InputError, match=r"model\.safetensors does not fit"):
        load_both(folder)


def test_weights_of_another_backbone_are_refused(tiny_bert, tiny_blip):
    for weights, settings in (
        (tiny_bert, {}),
        (tiny_blip, {"backbone": "albef"}),
        (tiny_blip, STORED_REGIONS),
    ):
        with pytest.raises(InputError, match="does not fit this backbone"):
            hybrid_prompt(weights, **settings)


def test_an_unknown_backbone_suggests_the_right_name(tiny_blip):
    with pytest.raises(InputError, match="did you mean 'albef'"):
        hybrid_prompt(tiny_blip, backbone="albeff")


@pytest.mark.parametrize("name", ["{}/absent", "{}/absent.bin", "uniter-base.pt", "weights/ALBEF.pth"])
def test_a_missing_file_is_not_taken_for_a_hub_name(tmp_path, name):
    with pytest.raises(InputError, match="no such weights"):
        Checkpoint.find(name.format(tmp_path))


def test_a_folder_without_weights_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds neither"):
        Checkpoint.find(str(tmp_path))


@pytest.mark.parametrize("name", ["pytorch_model.bin", "model.safetensors"])
@pytest.mark.parametrize(
    "content",
    [
        b'\xef\xbb\xbf<?xml version="1.0"?><Error><Code>PublicAccessNotPermitted</Code></Error>',
        b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
        b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 440473133\n",
        b"error code: 1020",
        b"",
    ],
    ids=["azure", "s3", "lfs pointer", "text", "empty"],
)
def test_a_failed_download_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="not a plain file of weights"):
        tcf(tmp_path)


def test_a_download_that_was_cut_short_is_refused(tiny_bert, tmp_path):
    path = tmp_path / "pytorch_model.bin"
    torch.save(load_file(tiny_bert / "model.safetensors"), path)
    os.truncate(path, path.stat().st_size // 4)
    with pytest.raises(InputError, match="not a plain file of weights"):
        tcf(tmp_path)


def test_a_pickle_that_calls_a_function_is_refused_without_calling_it(tmp_path):
    marker = tmp_path / "made by the pickle"

    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    torch.save({"model": MakesFolder()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="not a plain file of weights"):
        tcf(tmp_path)
    assert not marker.exists()


def test_a_damaged_config_is_named(folder):
    (folder / "config.json").write_text("<html>Not Found</html>")
    with pytest.raises(InputError, match=r"config\.json"):
        tcf(folder)


def test_a_model_names_its_weights_exactly_and_refuses_changed_ones(folder):
    pinned = tcf(folder).settings.weights
    assert tcf(pinned).settings.weights == pinned != str(folder)
    rewrite(folder, lambda tensors: tensors[f"{LAYER}.output.dense.bias"].add_(1))
    with pytest.raises(InputError, match="not the file that this model was trained from"):
        tcf(pinned)


def pin(path):
    return Checkpoint.find(str(path)).source


def pinned_as_formerly(folder):
    return f"{folder}@{hashlib.sha256((folder / 'model.safetensors').read_bytes()).hexdigest()[:16]}"


@pytest.mark.parametrize("name", ["config.json", "vocab.txt", "tokenizer.json"])
def test_a_changed_side_file_is_refused(folder, name):
    (folder / "tokenizer.json").write_text('{"version": "1.0"}')
    pinned = pin(folder)
    (folder / name).write_text((folder / name).read_text().replace("1", "2"))
    with pytest.raises(InputError, match="changed, added or removed"):
        Checkpoint.find(pinned)
    assert not same_weights(pinned, pin(folder))


@pytest.mark.parametrize("source", [str, pin, pinned_as_formerly])
def test_a_half_zeroed_vocabulary_is_named(folder, source):
    named, words = source(folder), (folder / "vocab.txt").read_bytes()
    (folder / "vocab.txt").write_bytes(words[: len(words) // 2].ljust(len(words), b"\0"))
    with pytest.raises(InputError, match=r"vocab\.txt is damaged"):
        tcf(named)


def test_windows_line_ends_change_nothing(folder):
    pinned, words = pin(folder), tcf(folder).backbone.tokenizer.encode("what color")
    (folder / "vocab.txt").write_bytes((folder / "vocab.txt").read_bytes().replace(b"\n", b"\r\n"))
    assert tcf(pinned).backbone.tokenizer.encode("what color") == words


def test_a_source_that_pins_the_weights_alone_is_still_found(folder):
    former = pinned_as_formerly(folder)
    assert pin(former) == former
    rewrite(folder, lambda tensors: tensors[f"{LAYER}.output.dense.bias"].add_(1))
    with pytest.raises(InputError, match="not the file that this model was trained from"):
        Checkpoint.find(former)


def test_weights_are_the_same_wherever_they_lie_and_however_they_are_pinned(folder, tiny_bert, tiny_blip):
    same = [pin(folder), pin(tiny_bert), pinned_as_formerly(folder), str(tiny_bert)]
    shutil.rmtree(folder)
    assert all(same_weights(a, b) for a in same for b in same)
    others = [pin(tiny_blip), pinned_as_formerly(tiny_blip), str(folder), "file:butd", "no/such@" + "0" * 40]
    assert not any(same_weights(a, b) or same_weights(b, a) for a in same for b in others)


@pytest.mark.parametrize("source", [pin, pinned_as_formerly])
@pytest.mark.parametrize("knows_home", [True, False])
@pytest.mark.parametrize("place", ["models/bert", "runs/one/bert", "bert/model.safetensors"])
def test_weights_that_moved_with_their_run_are_found(tiny_bert, tmp_path, place, knows_home, source):
    old, new = tmp_path / "old", tmp_path / "disk" / "new"
    copy = shutil.copytree(tiny_bert, old / place.removesuffix("/model.safetensors"))
    digest = source(copy).rpartition("@")[2]
    new.parent.mkdir()
    old.rename(new)
    found = relocated(f"{old / place}@{digest}", old / "runs/one" if knows_home else None, new / "runs/one")
    assert found == pin(found) == f"{new / place}@{digest}"


def test_a_run_from_windows_finds_its_weights(folder, tmp_path):
    digest = pin(folder).rpartition("@")[2]
    assert relocated(rf"C:\work\weights@{digest}", None, tmp_path / "run") == pin(folder)


def test_other_weights_of_the_same_name_are_passed_over(folder, tiny_blip, tmp_path):
    stored = pin(folder).replace(str(tmp_path), str(tmp_path / "gone"))
    shutil.copytree(tiny_blip, tmp_path / "runs" / "weights")
    assert relocated(stored, None, tmp_path / "runs" / "one") == pin(folder)
    shutil.rmtree(folder)
    assert relocated(stored, None, tmp_path / "runs" / "one") == stored


def test_only_pinned_local_weights_are_looked_for(folder, tmp_path):
    for source in (pin(folder), "weights", "weights@" + "0" * 40, "file:butd"):
        assert relocated(source, tmp_path / "old" / "run", tmp_path / "run") == source
