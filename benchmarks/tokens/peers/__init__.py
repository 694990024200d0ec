"""One driver for each peer. Each runs in that peer's own virtual environment."""
