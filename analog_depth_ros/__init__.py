"""Depth from a drone's FPV camera. `pipeline.py` is the place to start reading."""
