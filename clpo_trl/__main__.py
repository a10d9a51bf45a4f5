"""`python -m clpo_trl train ...`, which is also the form that `accelerate launch -m clpo_trl train ...` runs."""

from clpo_trl._commands.main import main

if __name__ == "__main__":
    main()
