"""SQLite: its connections, and the care that its files need."""
