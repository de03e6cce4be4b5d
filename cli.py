"""`python cli.py X` is `pycutlass X`, from a clone."""

from pycutlass.__main__ import main

if __name__ == "__main__":
    main()
