"""From a routine's video to the stored tokens that the networks read."""
