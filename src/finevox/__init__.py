"""Small, fast 3D segmentation models for CT and MR scans."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Names load on first use, so that `finevox --help` and `finevox.read` never wait for torch.
_HOMES = {
    "CohortError": "inference.cohort",
    "Dataset": "datasets",
    "DenseCRF": "crf",
    "FinevoxError": "errors",
    "InputError": "errors",
    "Model": "inference.model",
    "OutputError": "errors",
    "Recipe": "training.recipe",
    "Scores": "metrics",
    "Segmented": "inference.jobs",
    "Target": "targets",
    "TrainingError": "errors",
    "Volume": "volume",
    "compare": "experiments.comparison",
    "convert": "io",
    "demo": "experiments.demo",
    "evaluate": "evaluation",
    "export": "inference.onnx_export",
    "inspect": "inspection",
    "load_model": "inference.model",
    "load_recipe": "training.recipe",
    "open_dataset": "datasets",
    "predict": "inference.cohort",
    "read": "io",
    "refine": "inference.refine",
    "report": "reports.case",
    "train": "training.train",
    "tune_crf": "inference.refine",
    "write": "io",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from finevox.crf import DenseCRF as DenseCRF
    from finevox.datasets import Dataset as Dataset
    from finevox.datasets import open_dataset as open_dataset
    from finevox.errors import FinevoxError as FinevoxError
    from finevox.errors import InputError as InputError
    from finevox.errors import OutputError as OutputError
    from finevox.errors import TrainingError as TrainingError
    from finevox.evaluation import evaluate as evaluate
    from finevox.experiments.comparison import compare as compare
    from finevox.experiments.demo import demo as demo
    from finevox.inference.cohort import CohortError as CohortError
    from finevox.inference.cohort import predict as predict
    from finevox.inference.jobs import Segmented as Segmented
    from finevox.inference.model import Model as Model
    from finevox.inference.model import load_model as load_model
    from finevox.inference.onnx_export import export as export
    from finevox.inference.refine import refine as refine
    from finevox.inference.refine import tune_crf as tune_crf
    from finevox.inspection import inspect as inspect
    from finevox.io import convert as convert
    from finevox.io import read as read
    from finevox.io import write as write
    from finevox.metrics import Scores as Scores
    from finevox.reports.case import report as report
    from finevox.targets import Target as Target
    from finevox.training.recipe import Recipe as Recipe
    from finevox.training.recipe import load_recipe as load_recipe
    from finevox.training.train import train as train
    from finevox.volume import Volume as Volume
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'finevox' has no attribute '{name}'")
        return getattr(import_module(f"finevox.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
