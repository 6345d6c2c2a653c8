"""Install the last commit into a new environment outside the checkout, and use it there.

It needs up to 8 GB, which it frees again. Run it with the checkout's own .venv.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(CHECKOUT / "tests" / "support"))

DESCRIBE = """
import importlib.metadata, pathlib, sys
import lavis_hybridprompt

assert lavis_hybridprompt.__file__.startswith(sys.prefix), lavis_hybridprompt.__file__
versions = {d.name.lower().replace("_", "-"): d.version for d in importlib.metadata.distributions()}
size = sum(path.lstat().st_size for path in pathlib.Path(sys.prefix).rglob("*"))
print(f"Python {sys.version.split()[0]}, {len(versions)} packages, {size / 1e9:.1f} GB")
for name in "torch", "numpy", "huggingface-hub", "tokenizers", "transformers", "salesforce-lavis":
    print(name, versions.get(name, "is not installed"))
"""
USE_THE_ZOO = """
import sys, lavis_hybridprompt, skimage.data
from lavis.models import load_model, model_zoo
from PIL import Image

assert "hybrid_prompt" in str(model_zoo)
model = load_model("hybrid_prompt", "base", is_eval=True)
image = model.vis_processor(Image.fromarray(skimage.data.chelsea()))[None]
answers = model.predict_answers({"image": image, "text_input": ["What animal is this?"]})
assert answers == ["cat"], answers
model.load_checkpoint(sys.argv[1])
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=["wheel", "git"])
    parser.add_argument("--python", default=sys.executable, help="the interpreter of the new environment")
    parser.add_argument("--extras", nargs="+", default=[], choices=["lavis", "serve", "dev"])
    parser.add_argument("--pinned", action="store_true", help="with the versions in constraints.txt")
    parser.add_argument(
        "--beside", nargs="+", default=[], metavar="PACKAGE", help="then install the latest of these too"
    )
    parser.add_argument(
        "--data", type=Path, help="a folder with train.json and val.json, to use with the real weights"
    )
    parser.add_argument("--shots", type=int, default=64, help="questions of --data to train on")
    parser.add_argument("--val-rows", type=int, default=64, help="questions of --data to score")
    parser.add_argument(
        "--options", nargs="+", default=[], metavar="KEY=VALUE", help="for training on --data"
    )
    args = parser.parse_args()

    from tiny import write_tiny_blip

    from lavis_hybridprompt.config import HybridPromptSettings
    from lavis_hybridprompt.nn.checkpoint import Checkpoint

    Checkpoint.find(HybridPromptSettings().weights)  # the zoo's weights must be cached to work offline
    with tempfile.TemporaryDirectory() as temporary:
        home = Path(temporary)
        python = install(home, args)
        keep_apart(home)
        print(call(home, python, "-c", DESCRIBE))
        if args.data:
            use_on_data(home, python, args)
        os.environ["HF_HUB_OFFLINE"] = "1"
        run = use_on_sample(home, python, write_tiny_blip(home / "weights"))
        if "lavis" in args.extras:
            call(home, python, "-c", USE_THE_ZOO, run)
    print(f"The {args.source} install works.")


def install(home: Path, args: argparse.Namespace) -> Path:
    os.environ.pop("PYTHONPATH", None)  # it could lead back to the checkout
    call(home, args.python, "-m", "venv", "venv")
    python = home / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    pip = [python, "-m", "pip"]
    package = f"git+{CHECKOUT.as_uri().replace('://', '://localhost')}"  # older pips demand a host
    if args.source == "wheel":
        call(home, *pip, "wheel", "--no-deps", "--wheel-dir", "dist", package)
        package = next(home.glob("dist/*.whl")).as_uri()
    pins = ["--constraint", str(CHECKOUT / "constraints.txt")] if args.pinned else []
    extras = f"[{','.join(args.extras)}]" if args.extras else ""
    call(home, *pip, "install", "--no-compile", *pins, f"lavis-hybridprompt{extras} @ {package}")
    if args.beside:
        call(home, *pip, "install", "--no-compile", "--upgrade", *args.beside)
    call(home, *pip, "check")
    return python


def keep_apart(home: Path) -> None:
    """Our caches start empty; downloaded weights stay where they are."""
    from huggingface_hub.constants import HF_HOME

    os.environ.update(HF_HOME=HF_HOME, XDG_CACHE_HOME=str(home / "cache"))


def use_on_sample(home: Path, python: Path, weights: Path) -> str:
    """Train a shipped recipe under the launcher, and ask. Returns the run's folder."""
    from tiny import write_questions

    launcher = ["-m", "torch.distributed.run", "-m", "lavis_hybridprompt.launch"]
    options = ["--options", f"model.weights={weights}", "run.max_steps=4"]
    metrics = json.loads(call(home, python, *launcher, "--cfg-path", "projects/hybridprompt.yaml", *options))
    row = json.loads(write_questions(home, "squares", 1).read_bytes())[0]
    command = python.with_name("hybridprompt")
    print(call(home, command, "ask", row["image"], row["question"], "--model", metrics["folder"]))
    return metrics["folder"]


def use_on_data(home: Path, python: Path, args: argparse.Namespace) -> None:
    """Train, score and answer. This may download more weights."""
    data, command = args.data.resolve(), python.with_name("hybridprompt")
    rows = json.loads((data / "val.json").read_bytes())[: args.val_rows]
    rows = [{**row, "image": str(data / row["image"])} for row in rows]
    (home / "val.json").write_text(json.dumps(rows))
    train = ["train", data / "train.json", "--val", "val.json", "--shots", str(args.shots), "-o", "run"]
    print(call(home, command, *train, *args.options))
    print(call(home, command, "evaluate", "val.json", "--model", "run"))
    print(call(home, command, "ask", rows[0]["image"], rows[0]["question"], "--model", "run"))


def call(home: Path, *command: str | Path) -> str:
    print("$", *(str(word).strip().partition("\n")[0] for word in command), flush=True)
    ended = subprocess.run(command, cwd=home, stdout=subprocess.PIPE, text=True)
    if ended.returncode:
        sys.exit(f"{ended.stdout}\nThat command failed.")
    return ended.stdout


if __name__ == "__main__":
    main()
