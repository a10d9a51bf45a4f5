"""The commands: read a recipe or flags, find their faults, launch the processes, call the parts and print."""
