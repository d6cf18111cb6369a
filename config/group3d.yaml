# Parameters of the Group3D node. Copy this file, and pass the copy as params:=FILE.
# docs/settings.md lists all of them with their defaults.
/**/group3d:
  ros__parameters:
    autostart: true
    # extra_labels: [pallet, forklift]      # look for these too
    # labels: [chair, table, door]          # look for these only, and load no LLM
    # server_url: http://localhost:8000/v1  # a larger LLM names and groups things
    # server_model: Qwen/Qwen3-VL-8B-Instruct
    # rectified: true                       # the image topic is an image_rect
