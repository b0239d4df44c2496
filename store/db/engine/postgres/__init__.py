"""PostgreSQL: its URLs, its connections and its errors."""
