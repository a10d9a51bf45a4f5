"""Turn rows into updates of the weights."""
