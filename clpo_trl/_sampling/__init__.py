"""Sample completions from the policy, and score them."""
