"""The `fleet` command, and the code that turns bundles and histories into simulator input."""
