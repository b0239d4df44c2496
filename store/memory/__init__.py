"""Long memory: search, recall, embeddings and facts. It asks `db` for rows."""
