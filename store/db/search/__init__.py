"""The search index and the vectors, and the queries that use them."""
