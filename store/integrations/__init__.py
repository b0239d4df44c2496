"""Other frameworks' protocols. Each module needs its extra."""
