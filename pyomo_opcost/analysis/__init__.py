"""The questions that a Problem answers, one a file."""
