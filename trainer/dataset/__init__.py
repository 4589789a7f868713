"""From a history and the options to the arrays that models learn from."""
