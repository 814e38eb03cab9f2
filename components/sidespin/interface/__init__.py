"""What every sport provides, and the types that it shares with the pipeline."""
