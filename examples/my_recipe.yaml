# The demo's settings, on problems of your own:
#   clpo train --config examples/my_recipe.yaml
extends: demo/judged
dataset_name: my_problems.csv  # beside this file
output_dir: runs/mine
max_steps: 4
