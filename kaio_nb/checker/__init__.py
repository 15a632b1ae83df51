"""Findings and counts, from the simulator's trace."""
