"""`python -m mbgpy` is the `mbgpy` command."""

from mbgpy.cli import main

if __name__ == "__main__":
    main()
