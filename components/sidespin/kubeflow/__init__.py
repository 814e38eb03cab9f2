"""The steps as Kubeflow pipelines."""
