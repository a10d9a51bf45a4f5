"""Work on several processes, and in spite of signals and of code that is not ours."""
