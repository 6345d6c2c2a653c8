import matplotlib
import pytest
from PIL import Image

from lavis_hybridprompt.reports.curves import MOST_POINTS, draw_curves


def train(step, **losses):
    return {"event": "train", "step": step, "epoch": 0, "lr": 1e-4, "losses": losses}


def validation(step, accuracy, metric="exact match"):
    return {"event": "validation", "step": step, "epoch": 0, "accuracy": accuracy, "metric": metric}


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_curves_show_the_log_and_a_resumed_step_counts_once(tmp_path, saved_figures):
    log = [validation(0, 20), train(1, total=3), train(2, total=9), {"event": "resumed"}]
    log += [train(2, total=2, amc=1), validation(2, 40), train(3, total=1, amc=0.5), validation(3, 35)]
    draw_curves(log, tmp_path / "curves.png")
    losses, accuracy, _ = saved_figures[0].axes
    assert legend(losses) == ["total", "amc"]
    assert [line.get_xydata().tolist() for line in losses.lines] == [
        [[1, 3], [2, 2], [3, 1]],
        [[2, 1], [3, 0.5]],
    ]
    assert legend(accuracy) == ["before training: 20.0", "best: 40.0 at step 2"]


def test_a_long_log_is_averaged(tmp_path, saved_figures):
    draw_curves([train(step, total=step % 2) for step in range(10 * MOST_POINTS)], tmp_path / "curves.png")
    assert saved_figures[0].axes[0].lines[0].get_ydata().tolist() == [0.5] * MOST_POINTS


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "log",
    [[], [train(1, total=1)], [validation(0, 0)], [train(1, total=float("nan")), validation(1, 100)]],
    ids=["empty", "one step", "one validation", "diverged"],
)
def test_sparse_logs_still_give_a_picture(tmp_path, log):
    draw_curves(log, tmp_path / "run" / "curves.png")
    (written,) = (tmp_path / "run").iterdir()
    with Image.open(written) as picture:
        assert (written.name, picture.format) == ("curves.png", "PNG")


def test_names_stay_text_whatever_the_users_matplotlib_settings(tmp_path, saved_figures):
    name = r"_$\nonsense{$"
    with matplotlib.rc_context({"text.usetex": True}):
        draw_curves([train(1, **{name: 1}), validation(1, 50, metric=name)], tmp_path / "curves.png")
        assert matplotlib.rcParams["text.usetex"]
    assert legend(saved_figures[0].axes[0]) == [name]
