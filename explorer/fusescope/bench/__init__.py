"""What `fusescope bench` measures. Each section gives rows of plain values."""
