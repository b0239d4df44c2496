"""From a request to a `Context`. `loading` tells the story."""
