"""The classes that users build and subclass, and their model calls."""
