"""What is remembered: tables of arrays, and the stores that keep them."""
