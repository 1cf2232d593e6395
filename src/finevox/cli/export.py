import finevox
from finevox.cli import options
from finevox.cli.console import messages, results


def export(model: options.Model, /, *, output: options.Output) -> None:
    """Write a model's network as ONNX, with its preprocessing described, and check it.

    Args:
        output: A file that ends in .onnx.
    """
    difference = finevox.export(model, output)
    messages.print(f"ONNX Runtime and PyTorch agree to {difference:.1e} in probability.")
    results.print(output)
