"""The steps as Kubeflow pipelines. Importing this loads kfp, which takes a second."""

from sidespin.kubeflow.pipelines import compile_pipelines
from sidespin.kubeflow.submission import submit

__all__ = ["compile_pipelines", "submit"]
