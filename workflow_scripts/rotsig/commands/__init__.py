"""The implementation of each subcommand. `rotsig.cli` parses the arguments and prints."""
