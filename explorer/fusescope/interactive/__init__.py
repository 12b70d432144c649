"""The explorer's controller: messages, undo and background jobs."""
