"""What is computed. `operators.base` states the contract; each folder holds one model."""
