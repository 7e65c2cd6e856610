"""Loss and validation curves of training runs."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from drupe.training.history import History, compute_total_loss
from drupe.visualization.figures import add_grid_and_legend, create_figure, disable_math_text


@disable_math_text
def plot_training_curves(histories_by_name: Mapping[str, Sequence[History]]) -> Figure:
    """Plot the total loss and the validation AP50 against the step. The seeds of one name have one color."""
    figure = create_figure((11, 4.8))
    loss_axes, ap_axes = figure.subplots(1, 2)
    final_losses = []
    for index, (name, histories) in enumerate(histories_by_name.items()):
        for seed, history in enumerate(histories):
            style = {"color": f"C{index}", "alpha": 0.45 if seed else 1}
            losses = [compute_total_loss(row) for row in history]
            loss_axes.plot([row["step"] for row in history], losses, **style)
            final_losses.append(losses[-1])
            ap_points = [(row["step"], row["ap50"]) for row in history if "ap50" in row]
            ap_axes.plot(*zip(*ap_points, strict=True), marker=".", label=None if seed else name, **style)
    loss_axes.set(title="Training loss", xlabel="step", ylim=(0.8 * min(final_losses), 2 * max(final_losses)))
    ap_axes.set(title="AP50 on a sample of the validation photos", xlabel="step", ylim=(0, 1))
    return add_grid_and_legend(figure, ap_axes)
