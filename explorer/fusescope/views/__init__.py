"""A build as plain data: drawings, highlighted lines, the links between them, and tables."""
