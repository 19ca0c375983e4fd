# An analog whoop: a ground receiver, a USB capture dongle and a laptop. Depth is relative.
/**:
  ros__parameters:
    fov_deg: 100.0         # unused once there is a calibration
    capture_latency: 0.1   # dongles add 0.05 to 0.2 s; `analog-depth latency` measures yours
    camera_tilt_deg: 20.0
    cloud_stride: 2
    # calibration: camera.yaml   # from `analog-depth calibrate`
    # mask: mask.png             # from `analog-depth mask`
