"""Each module is a step, and defines a docstring, LIMIT_S and main()."""
