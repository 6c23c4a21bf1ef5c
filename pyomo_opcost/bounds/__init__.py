"""Proved limits on the models worth searching, and on the value over them."""
