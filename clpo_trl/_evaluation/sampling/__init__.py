"""Draw an evaluation's completions, with the engines and the reader that training uses."""
