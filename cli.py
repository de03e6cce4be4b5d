"""`python cli.py X` is `pycutlass X`, from a clone."""

from pycutlass.commands.main import main

if __name__ == "__main__":
    main()
