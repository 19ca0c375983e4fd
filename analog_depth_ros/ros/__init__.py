"""The nodes. Only this package imports rclpy."""

import os

# A frame's arrays are too small for thread pools, whose idle spinning doubles the worst latency.
os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
