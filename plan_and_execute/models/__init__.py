"""Choosing and building models. Private."""
