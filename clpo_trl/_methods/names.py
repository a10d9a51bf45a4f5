"""The values of the option `method`. The config reads these, and the methods read the config."""

IMITATING = ("raft", "refinement_ft", "critique_ft", "citl_ft", "rewrite_first")
REFINING = ("refinement_ft", "citl_ft", "critique_grpo")
NAMES = ("clpo", "luffy", "critique_grpo", *IMITATING)
