"""Turns a scheduled group into CUDA source and the steps that explain it."""
