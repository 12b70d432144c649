"""A compiler explorer for tensor fusion."""
