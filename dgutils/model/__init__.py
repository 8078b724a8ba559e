"""An exported model: a folder of safetensors and JSON that predicts with nothing else."""

from dgutils.model.adaptation import adapt, try_adapting
from dgutils.model.assessment import Assessment, assess
from dgutils.model.certification import certify
from dgutils.model.files import load_model
from dgutils.model.onnx_file import export_onnx
from dgutils.model.prediction import Model

__all__ = [
    "Assessment",
    "Model",
    "adapt",
    "assess",
    "certify",
    "export_onnx",
    "load_model",
    "try_adapting",
]
