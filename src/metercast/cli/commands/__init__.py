"""One module per command. Each has a function, or an App of subcommands, with the module's name."""
