"""The Group3D node, and RViz if asked for."""

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare

# For each driver: its node's default name, and its topics below that.
PRESETS = {
    "realsense": (
        "camera/camera",
        {
            "image": "color/image_raw",
            "camera_info": "color/camera_info",
            "depth": "aligned_depth_to_color/image_raw",
            "unaligned_depth": "depth/image_rect_raw",  # the driver aligns depth only when asked to
            "depth_camera_info": "depth/camera_info",
        },
    ),
    "zed": (
        "zed/zed_node",
        {
            "image": "rgb/color/rect/image",
            "camera_info": "rgb/color/rect/camera_info",
            "depth": "depth/depth_registered",
        },
    ),
    "zed_legacy": (
        "zed/zed_node",
        {"image": "rgb/image_rect_color", "camera_info": "rgb/camera_info", "depth": "depth/depth_registered"},
    ),
    "oak": (
        "oak",
        {
            "image": "rgb/image_raw",
            "camera_info": "rgb/camera_info",
            "depth": "stereo/image_raw",
            "depth_camera_info": "stereo/camera_info",
        },
    ),
    "turtlebot4": (
        "oakd",
        {
            "image": "rgb/preview/image_raw",
            "camera_info": "rgb/preview/camera_info",
            "depth": "rgb/preview/depth",  # in simulation
            "unaligned_depth": "stereo/image_raw",  # on the robot, with the RGBD pipeline
            "depth_camera_info": "stereo/camera_info",
        },
    ),
}
CAMERA_TOPICS = {
    "image": "The colour image",
    "camera_info": "The colour camera's CameraInfo. By default beside `image`",
    "depth": "The depth image",
    "unaligned_depth": "A depth image that is read while `depth` has no publisher",
    "depth_camera_info": "The depth camera's CameraInfo, if depth is not aligned to colour. By default beside `depth`",
    "camera_pose": "PoseStamped of the colour camera's optical frame",
}
# For each argument: the node's name for the topic, and what it is.
ROBOT_TOPICS = {
    "odom": ("odom", "Odometry, for pose_source:=odometry"),
    "corrected_path": ("corrected_path", "The SLAM's optimised trajectory"),
    "occupancy_map": ("map", "The SLAM's OccupancyGrid"),
    "tf": ("/tf", "TF, if it is neither in the namespace nor on /tf"),
    "tf_static": ("/tf_static", "Static TF. By default beside `tf`"),
}
PARAMETERS = {
    "map_path": "The file in which the map is kept",
    "map_frame": "The world frame in TF",
    "pose_source": "auto, topic, tf, odometry or none",
}


def _each(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def _camera_topics(given: dict[str, str]) -> dict[str, str]:
    preset = given.get("camera", "")
    if preset and preset not in PRESETS:
        raise RuntimeError(f"there is no preset camera:={preset}; use one of {', '.join(PRESETS)}, or give image:=")
    name, below = PRESETS.get(preset, ("", {}))
    topics = {role: f"{given.get('camera_name', name).rstrip('/')}/{topic}" for role, topic in below.items()}
    if "image" in given:
        topics["camera_info"] = "".join(given["image"].removesuffix("/compressed").rpartition("/")[:2]) + "camera_info"
    return topics | {role: given[role] for role in CAMERA_TOPICS if role in given}


def camera_remappings(arguments: dict[str, str]) -> tuple[list[tuple[str, str]], list[str]]:
    """The remappings, and the names of the cameras after the first. One preset may serve them all."""
    lists = {name: _each(arguments.get(name, "")) for name in ("camera", "camera_name", *CAMERA_TOPICS)}
    count = max(map(len, lists.values()))
    lists["camera"] *= count if len(lists["camera"]) == 1 else 1
    remappings, names = [], [f"camera{number}" for number in range(2, count + 1)]
    for index, prefix in enumerate(["", *(f"{name}/" for name in names)]):
        given = {name: values[index] for name, values in lists.items() if index < len(values) and values[index]}
        remappings += [(prefix + role, topic) for role, topic in _camera_topics(given).items()]
    return remappings, names


def _nodes(context: LaunchContext) -> list[Node]:
    given = {name: value for name, value in context.launch_configurations.items() if value}
    if "tf" in given:
        given.setdefault("tf_static", given["tf"] + "_static")
    remappings, extra_cameras = camera_remappings(given)
    robot = [(topic, given[name]) for name, (topic, _) in ROBOT_TOPICS.items() if name in given]
    clock = {}
    if "use_sim_time" in given:  # else the parameter file decides
        clock["use_sim_time"] = ParameterValue(LaunchConfiguration("use_sim_time"), value_type=bool)
    settings = {name: ParameterValue(LaunchConfiguration(name), value_type=str) for name in PARAMETERS if name in given}
    detector = Node(
        package="group3d_ros",
        executable="detect_node",
        name="group3d",
        namespace=LaunchConfiguration("namespace"),
        # As an argument, a missing file is an error; under `parameters` it would only be a warning.
        ros_arguments=["--params-file", LaunchConfiguration("params")],
        parameters=[clock | settings | ({"extra_cameras": extra_cameras} if extra_cameras else {})],
        remappings=remappings + robot,
        output="screen",
        emulate_tty=True,
        sigterm_timeout="300",  # after the usual 5 s and 5 s more, a large map's last save would be killed
    )
    rviz = Node(
        package="rviz2",
        executable="rviz2",
        namespace=LaunchConfiguration("namespace"),
        arguments=["-d", _config("group3d.rviz"), "-f", given.get("map_frame", "map")],
        parameters=[clock],
        remappings=robot,
        condition=IfCondition(LaunchConfiguration("rviz")),
    )
    return [detector, rviz]


def _config(name: str) -> PathJoinSubstitution:
    return PathJoinSubstitution([FindPackageShare("group3d_ros"), "config", name])


def generate_launch_description() -> LaunchDescription:
    optional = {
        "camera": f"A preset for the camera's topics: {', '.join(PRESETS)}",
        "camera_name": "The driver's node with its namespace, if not the preset's. For several cameras, a,b",
        **CAMERA_TOPICS,
        **{name: text for name, (_, text) in ROBOT_TOPICS.items()},
        **PARAMETERS,
        "namespace": "The node's namespace",
        "use_sim_time": "Follow /clock",
    }
    return LaunchDescription(
        [
            *(DeclareLaunchArgument(name, default_value="", description=text) for name, text in optional.items()),
            DeclareLaunchArgument("params", default_value=_config("group3d.yaml"), description="A parameter file"),
            DeclareLaunchArgument("rviz", default_value="false", description="Start RViz too"),
            OpaqueFunction(function=_nodes),
        ]
    )
