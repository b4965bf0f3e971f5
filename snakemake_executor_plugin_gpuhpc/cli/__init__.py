"""The gpuhpc command, one module for each subcommand."""
