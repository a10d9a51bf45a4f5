"""What `clpo train` and `clpo check` do with a recipe."""
