"""Where guests come from: critiques that lead to refinements, and experts' traces."""
