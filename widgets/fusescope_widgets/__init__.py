"""The notebook widget. It shows plain data and imports no compiler."""
