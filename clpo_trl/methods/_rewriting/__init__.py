"""Ask for a rewrite of a problem, read the reply, and check it."""
