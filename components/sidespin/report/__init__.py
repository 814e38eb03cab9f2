"""The HTML report, which is also the model card."""
