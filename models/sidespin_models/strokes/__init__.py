"""The stroke ensemble (Nguyen et al., MediaEval 2021)."""
