"""`python -m analog_depth_ros` is `analog-depth`."""

from analog_depth_ros.cli.main import main

main(prog_name="analog-depth")
