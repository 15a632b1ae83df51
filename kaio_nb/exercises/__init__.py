"""Exercises: a teacher states one, and a learner's kernel is tried against it on the simulator."""

from kaio_nb.exercises.exercise import Exercise

__all__ = ["Exercise"]
