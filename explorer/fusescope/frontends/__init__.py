"""Importers: each turns one framework's programs into the graph IR."""
