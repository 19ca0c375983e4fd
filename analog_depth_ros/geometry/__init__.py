"""Cameras, poses, clouds and scans, as plain arrays."""
