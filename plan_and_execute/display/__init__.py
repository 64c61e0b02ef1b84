"""Showing plans and runs in terminals, notebooks and files. Private."""
