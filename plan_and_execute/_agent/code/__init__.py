"""Code steps: running one, and taking its calls to the gate."""
