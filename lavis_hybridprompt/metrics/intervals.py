"""95% confidence intervals, in points, that allow for questions sharing an image.

Questions about one image tend to be right or wrong together, so they tell us less than as many
independent questions would. `groups` names each question's image.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from statistics import NormalDist

from scipy.special import stdtrit

from lavis_hybridprompt.errors import InputError

UPPER_QUANTILE = 0.975
Z = NormalDist().inv_cdf(UPPER_QUANTILE)


def mean_interval(scores: Sequence[float], groups: Sequence[Hashable]) -> tuple[float, float]:
    """Wilson's interval for the mean of scores from 0 to 1, at the effective number of questions.

    With one question an image it is the plain Wilson interval. Partial credit is given the
    variance of right-or-wrong scores, which errs on the wide side, as does having few images.
    """
    _check(scores, groups)
    mean = math.fsum(scores) / len(scores)
    pull = Z**2 / _effective_questions(scores, groups)
    centre = (mean + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    # Rounding must not leave a mean of exactly 0 or 1 outside its interval.
    low, high = min(centre - margin, mean), max(centre + margin, mean)
    return 100 * max(low, 0.0), 100 * min(high, 1.0)


def paired_difference(
    scores: Sequence[float], baseline: Sequence[float], groups: Sequence[Hashable]
) -> tuple[float, tuple[float, float]]:
    """The mean of `scores - baseline` on the same questions, and its cluster-robust t interval."""
    _check(scores, groups)
    _check(baseline, groups)
    differences = [score - base for score, base in zip(scores, baseline, strict=True)]
    mean = math.fsum(differences) / len(differences)
    sizes = Counter(groups)
    if len(sizes) == 1:
        return 100 * mean, (-100.0, 100.0)
    # One imagined win for each side: models that agree on a few questions are not proved equal.
    variance = _variance_of_mean(differences, groups, sizes) + 2 / len(differences) ** 2
    margin = _t_quantile(_effective_images(sizes)) * math.sqrt(variance)
    return 100 * mean, (100 * max(mean - margin, -1.0), 100 * min(mean + margin, 1.0))


def _effective_questions(scores: Sequence[float], groups: Sequence[Hashable]) -> float:
    """How many independent questions would give the same precision."""
    count, sizes = len(scores), Counter(groups)
    fewest = _effective_images(sizes)
    mean = math.fsum(scores) / count
    squares = math.fsum((score - mean) ** 2 for score in scores)
    # Equal scores, or a single image, say nothing of the correlation, so assume that it is total.
    if len(sizes) == 1 or math.isclose(squares, 0, abs_tol=1e-12):
        return fewest
    design_effect = _variance_of_mean(scores, groups, sizes) / (squares / (count * (count - 1)))
    # The design effect is itself an estimate, and a poor one when there are few images. Near 0 or 1
    # it rests on the few of them that hold the rarer outcome.
    informative_images = fewest * 4 * mean * (1 - mean)
    return max(fewest, count / max(design_effect, 1.0) * (Z / _t_quantile(informative_images)) ** 2)


def _variance_of_mean(values: Sequence[float], groups: Sequence[Hashable], sizes: Counter[Hashable]) -> float:
    """The sandwich estimate, with each image's residual scaled up by its pull on the mean (CR2)."""
    count = len(values)
    mean = math.fsum(values) / count
    residuals: defaultdict[Hashable, float] = defaultdict(float)
    for value, group in zip(values, groups, strict=True):
        residuals[group] += value - mean
    return math.fsum(total**2 / (1 - sizes[group] / count) for group, total in residuals.items()) / count**2


def _effective_images(sizes: Counter[Hashable]) -> float:
    """Kish's count: the number of images when all have as many questions, and fewer otherwise."""
    return sizes.total() ** 2 / sum(size**2 for size in sizes.values())


def _t_quantile(images: float) -> float:
    return float(stdtrit(max(images - 1, 1.0), UPPER_QUANTILE))


def _check(scores: Sequence[float], groups: Sequence[Hashable]) -> None:
    if len(scores) != len(groups):
        raise ValueError(f"{len(scores)} scores for {len(groups)} questions")
    if len(scores) == 0:
        raise InputError("there are no questions to score")
    if not all(0 <= score <= 1 for score in scores):
        raise ValueError("scores must lie between 0 and 1")
