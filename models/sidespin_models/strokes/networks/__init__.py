"""The ensemble's members: the paper's runs 01, 02 and 05, and the linear probes."""
