"""Making a request that a model accepts: the form of its rules, and the repairs that follow."""
