"""Compares weft with its peers, and holds the ratios against their targets."""
