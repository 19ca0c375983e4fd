"""Sources, outputs, calibration files and the fields of ROS messages."""
