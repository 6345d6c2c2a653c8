"""Kill tiny training runs at random moments, and check that each ends bit for bit as an unbroken one."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

OPTIONS = ("model.dropout=0.1", "run.max_epoch=3", "run.adversarial.epochs=1", "run.keep_snapshots=2")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    from runs import soak, train_command
    from tiny import write_questions, write_tiny_blip

    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        os.environ["XDG_CACHE_HOME"] = str(root / "cache")
        write_questions(root, "train", 12)
        write_questions(root, "val", 4)
        weights = write_tiny_blip(root / "blip")
        runs = soak(lambda run: train_command(root, weights, run, *OPTIONS), root, args.kills, args.seed)
    print(f"Survived {args.kills} kills in {runs} runs; each ended bit-identical to the unbroken run.")


if __name__ == "__main__":
    main()
