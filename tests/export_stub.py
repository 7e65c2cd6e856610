"""Training without the ONNX export, which takes longer than the few steps of most training tests."""

from drupe.export.onnx_export import TorchRuntime


def stub_export(monkeypatch):
    """Make training write an empty graph, and score the PyTorch network instead. `drupe.load` cannot open the model."""
    monkeypatch.setattr("drupe.training.finalization.export_graph", lambda network: b"")
    for module in ("drupe.training.finalization", "drupe.ablation.study"):
        monkeypatch.setattr(f"{module}.open_scoring_runtime", lambda network, graph: TorchRuntime(network))
