"""Routines: functions that worked, kept as files, so that the next such task needs only a call."""
