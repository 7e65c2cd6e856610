/**:
  ros__parameters:
    drupe_command: drupe  # such as /opt/drupe/bin/drupe, in Drupe's own environment
    fruit: apple
    model: ""  # a trained model's directory, used instead of `fruit`
    live_options: ""  # other options of `drupe live`, such as "--reach 0.3,0.9 --ripeness ripe"
    color_topic: /camera/camera/color/image_raw
    depth_topic: /camera/camera/aligned_depth_to_color/image_raw
    camera_info_topic: /camera/camera/color/camera_info
    max_skew_seconds: 0.02
    robot_frame: ""  # fixed relative to the tree, such as odom; empty for the camera's frame
    tf_timeout_seconds: 0.6
    tf_prefix: drupe
