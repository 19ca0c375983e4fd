"""Measurements that take too long, or depend too much on the computer, to be tests."""
