"""An exported model: a folder of safetensors and JSON that predicts with nothing else."""

from dgutils.model.prediction import Model, load_model

__all__ = ["Model", "load_model"]
