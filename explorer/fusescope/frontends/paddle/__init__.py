"""Paddle programs: three readers, one description, and a table for each family of ops."""
