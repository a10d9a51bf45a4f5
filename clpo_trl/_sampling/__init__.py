"""Sample from the policy or the teacher, read and score the samples, and drive a method with them."""
