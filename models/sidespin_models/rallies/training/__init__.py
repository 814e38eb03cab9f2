"""How the network learns from labelled videos."""
