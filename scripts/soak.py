"""Kill tiny training runs at random moments, and check that each ends bit for bit as an unbroken one."""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

PAPER = ("model.dropout=0.1", "run.max_epoch=3", "run.adversarial.epochs=1", "run.keep_snapshots=2")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--kills", type=int, default=50, help="half on the paper's model, half on the ensemble"
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    from runs import ensemble_command, soak, train_command
    from tiny import write_questions, write_tiny_blip
    from tiny_smolvlm import write_tiny_smolvlm

    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        os.environ["XDG_CACHE_HOME"] = str(root / "cache")
        write_questions(root, "train", 12)
        write_questions(root, "val", 4)
        many = write_questions(root, "many", 55)
        blip, smolvlm = write_tiny_blip(root / "blip"), write_tiny_smolvlm(root / "smolvlm")
        half = args.kills // 2
        runs = soak(lambda run: train_command(root, blip, run, *PAPER), root / "paper", half, args.seed)
        ensemble = partial(ensemble_command, many, blip, smolvlm)
        runs += soak(ensemble, root / "ensemble", args.kills - half, args.seed)
    print(f"Survived {args.kills} kills in {runs} runs; each ended bit-identical to the unbroken run.")


if __name__ == "__main__":
    main()
