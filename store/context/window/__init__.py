"""Which steps a context shows, and in what form. `choice` explains. None of it needs a database."""
