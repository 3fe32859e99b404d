"""Specifies, launches, follows and removes our own pods."""
