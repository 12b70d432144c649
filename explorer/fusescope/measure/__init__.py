"""Checks a program's results, times it, estimates its time on a GPU, and tunes it."""
