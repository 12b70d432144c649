"""The graph IR: nodes, dtypes, the op table, index expressions and the NumPy evaluator."""
