"""Check an accelerator against the CPU on random full-size BLIP and SmolVLM, and time it beside transformers.

It needs no downloaded weights and no LAVIS. SmolVLM needs transformers 4.46 or newer.
`--device cpu --layers 1 --images 2` checks the script itself.
"""

import argparse
import json
import string
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

from lavis_hybridprompt.answering.batch import Batch, Picture
from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.config import model_settings
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.batch import Label
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.device import choose_device
from lavis_hybridprompt.nn.linear import compute_dtype

ANSWERS = ["yes", "no", "red", "blue", "two dogs"]
QUESTIONS = [
    "Is it red?",
    "What color is the dog?",
    "How many dogs are there?",
    "Who is that?",
    "Where is it?",
]
WORDS = list(dict.fromkeys(word.strip("?") for text in ANSWERS + QUESTIONS for word in text.lower().split()))
SMOLVLM_MARKUP = ["<|im_start|>", "<global-img>", "<fake_token_around_image>", "<end_of_utterance>"]
TOLERANCE = 1e-3
NEW_TOKENS = 3
"""Random weights never end an answer, so the peer is stopped at a typical length, and ours has a list."""


class Peer(NamedTuple):
    model: Any
    prompt: list[int]
    """As many tokens as a question has."""
    pixels: tuple[int, ...]


def random_blip(folder: Path, layers: int | None) -> Peer:
    depth = {"num_hidden_layers": layers or 12}
    config = transformers.BlipConfig(
        text_config={"num_attention_heads": 12, **depth},
        vision_config={"image_size": 384, "initializer_range": 0.02, **depth},
    )
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *string.punctuation]
    tokens += [f"[unused{n}]" for n in range(config.text_config.vocab_size - 2 - len(tokens))]
    (folder / "vocab.txt").write_text("\n".join(tokens))
    return Peer(transformers.BlipForQuestionAnswering(config), [5] * 8, (3, 384, 384))


def random_smolvlm(folder: Path, layers: int | None) -> Peer:
    """The sizes of SmolVLM-500M."""
    if not hasattr(transformers, "Idefics3Config"):
        raise SystemExit(
            f"transformers {transformers.__version__} lacks SmolVLM; add --models hybrid_prompt."
        )
    text = {
        "vocab_size": 49280,
        "hidden_size": 960,
        "intermediate_size": 2560,
        "num_hidden_layers": layers or 32,
    }
    text |= {"model_type": "llama", "num_attention_heads": 15, "num_key_value_heads": 5}
    vision = {"hidden_size": 768, "num_attention_heads": 12, "num_hidden_layers": layers or 12}
    vision |= {"image_size": 512, "patch_size": 16}
    image_token = 49190
    config = {"text_config": text, "vision_config": vision, "scale_factor": 4, "image_token_id": image_token}
    (folder / "config.json").write_text(json.dumps({"model_type": "idefics3", **config}))
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    sentences = [
        *QUESTIONS,
        *(f" {a.capitalize()}." for a in ANSWERS),
        "User: Give a very brief answer. Assistant:",
    ]
    tokenizer.train_from_iterator(
        sentences, min_frequency=1, show_progress=False, special_tokens=SMOLVLM_MARKUP
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    model = transformers.Idefics3ForConditionalGeneration(
        transformers.Idefics3Config(**config, pad_token_id=0)
    )
    return Peer(model, [5] * 5 + [image_token] * 64 + [5] * 18, (1, 3, 512, 512))


MODELS = {"hybrid_prompt": random_blip, "smolvlm": random_smolvlm}


def build(arch: str, folder: Path, device: torch.device, precision: str) -> Ensemble:
    torch.manual_seed(0)
    settings = model_settings({"arch": arch, "weights": str(folder), "precision": precision})
    return Ensemble(settings, replace(Vocabulary.untrained(ANSWERS), closed=True)).to(device).eval()


def batch_of(images: list[Image.Image]) -> Batch:
    places = [place for place in range(len(images)) for _ in QUESTIONS]
    return Batch(list(map(Picture, images)), places, QUESTIONS * len(images))


def outputs(model: Ensemble, images: list[Image.Image]) -> dict[str, torch.Tensor]:
    batch, (network,) = batch_of(images), model.networks.values()
    scores = [[score for _, score in sorted(ranking)] for ranking in model.rank(batch, len(ANSWERS))]
    questions = batch_of(images).seen_by(network.train().vision, model.device, batch.texts)
    labels = [Label({"yes": 1.0}, "judge", frozenset({"judge"}), seed) for seed in range(len(batch.texts))]
    losses = torch.stack(list(network.losses(questions, labels).values()))
    losses.sum().backward()
    found = {
        "features": questions.visuals[0].features,
        "scores": torch.tensor(scores),
        "losses": losses,
        "gradients": torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None]),
    }
    return {name: tensor.detach().float().cpu() for name, tensor in found.items()}


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    """Both contestants end by reading their answers on the CPU, which waits for the device."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def check(arch: str, folder: Path, device: torch.device, args: argparse.Namespace) -> float:
    """Print the differences and the times, and return the largest difference."""
    peer = MODELS[arch](folder, args.layers)
    save_file({name: t.clone() for name, t in peer.model.state_dict().items()}, folder / "model.safetensors")
    images = [
        Image.fromarray(torch.randint(256, (480, 640, 3), dtype=torch.uint8).numpy())
        for _ in range(args.images)
    ]
    expected, found = (
        outputs(build(arch, folder, d, "float32"), images[:2]) for d in (torch.device("cpu"), device)
    )
    errors = {key: float((found[key] - value).norm() / value.norm()) for key, value in expected.items()}
    print(f"{arch}, relative difference from the CPU: {errors}")

    ours, count = build(arch, folder, device, "auto"), len(images) * len(QUESTIONS)
    dtype = compute_dtype("auto", device.type)
    theirs, pixels = peer.model.to(device, dtype).eval(), torch.randn(count, *peer.pixels, dtype=dtype)
    ids = torch.tensor([peer.prompt] * count, device=device)
    for title, work in {
        "lavis-hybridprompt": lambda: ours.best(batch_of(images)),
        "transformers, given prepared pixels": lambda: theirs.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            pixel_values=pixels.to(device),
            max_new_tokens=NEW_TOKENS,
        ).tolist(),
    }.items():
        print(f"  {title}: {best_seconds(work, args.repeats) / count:.4f} s a question, in {dtype}")
    return float(torch.tensor(list(errors.values())).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--images", type=int, default=12)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--layers", type=int, help="fewer than the released models have")
    args = parser.parse_args()
    try:
        device = choose_device(args.device)
    except InputError as error:
        raise SystemExit(error) from None
    torch.manual_seed(0)
    failed = []
    for arch in args.models:
        with tempfile.TemporaryDirectory() as folder:
            if not check(arch, Path(folder), device, args) <= TOLERANCE:  # NaN fails too
                failed.append(arch)
    if failed:
        raise SystemExit(
            f"{device} differs from the CPU by more than {TOLERANCE} for {' and '.join(failed)}."
        )


if __name__ == "__main__":
    main()
