"""`backward=True`: traces a function and its gradient as one graph, and cuts that in two."""
