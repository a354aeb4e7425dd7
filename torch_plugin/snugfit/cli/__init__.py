"""The subcommands of `snugfit`, and the modules that only they use."""
