"""The tuner: compile, validate, time, and record."""
