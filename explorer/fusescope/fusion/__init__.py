"""Decides which ops share a kernel, and records why."""
