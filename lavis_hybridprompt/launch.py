"""`train.py` for an installed package: python -m torch.distributed.run -m lavis_hybridprompt.launch ..."""

from lavis_hybridprompt.cli.launcher import main

if __name__ == "__main__":
    main()
