"""Ready-made tools."""

from plan_and_execute.tools._calculator import calculator

__all__ = ["calculator"]
