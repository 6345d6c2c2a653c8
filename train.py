"""Train or evaluate from a recipe.

python -m torch.distributed.run train.py --cfg-path projects/hybridprompt.yaml
"""

from lavis_hybridprompt.cli.launcher import main

if __name__ == "__main__":
    main()
