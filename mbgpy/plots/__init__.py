"""Plots of plain results, on matplotlib axes."""
