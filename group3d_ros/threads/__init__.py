"""A thread for each stage of the detector. Views and commands go down one way, and nothing here needs ROS."""
