"""Ops that every framework has, lowered to the graph IR as plain functions over a Builder."""
