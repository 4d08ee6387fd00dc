"""The same work on other stream processors, each as its own documentation advises."""
