# Parameters of the Group3D node. Copy this file, and pass the copy as params:=FILE.
# docs/settings.md lists all of them with their defaults.
/**/group3d:
  ros__parameters:
    autostart: true
    # extra_labels: [pallet, forklift]      # look for these too
    # labels: [chair, table, door]          # look for these only, and load no LLM
    # server_url: http://localhost:8000/v1  # a larger LLM names and groups things
    # server_model: Qwen/Qwen3-VL-8B-Instruct
    # map_path: ~/maps/home.g3d             # keep the map across restarts
    # keepout_labels: [rug]                 # for Nav2's keep-out filter
    # map_frame: odom                       # no SLAM runs, so TF ends at odom
    # pose_source: odometry                 # no TF: Odometry, and where the camera sits on the robot
    # camera_mount: [0.2, 0.0, 0.6, 0.0, 0.26, 0.0]
