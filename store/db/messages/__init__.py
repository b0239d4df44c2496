"""Reading and changing stored messages."""
