"""The subcommands of `softgauge`: their options, and what they print."""
