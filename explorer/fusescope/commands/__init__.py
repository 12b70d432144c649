"""The work behind each subcommand of `fusescope`."""
