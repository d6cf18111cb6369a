"""The Group3D node, and RViz if asked for."""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare

TOPICS = {
    "image": "The colour image",
    "camera_info": "The colour camera's CameraInfo",
    "depth": "The depth image, aligned to colour",
    "camera_pose": "PoseStamped of the colour camera's optical frame",
}


def generate_launch_description() -> LaunchDescription:
    config = PathJoinSubstitution([FindPackageShare("group3d_ros"), "config"])
    namespace = LaunchConfiguration("namespace")
    clock = {"use_sim_time": ParameterValue(LaunchConfiguration("use_sim_time"), value_type=bool)}
    arguments = [DeclareLaunchArgument(name, default_value=name, description=text) for name, text in TOPICS.items()]
    arguments += [
        DeclareLaunchArgument("params", default_value=[config, "/group3d.yaml"], description="A parameter file"),
        DeclareLaunchArgument("rviz", default_value="false", description="Start RViz too"),
        DeclareLaunchArgument("namespace", default_value="", description="The node's namespace"),
        DeclareLaunchArgument("use_sim_time", default_value="false", description="Follow /clock"),
    ]
    detector = Node(
        package="group3d_ros",
        executable="detect_node",
        name="group3d",
        namespace=namespace,
        # As an argument, a missing file is an error; under `parameters` it would only be a warning.
        ros_arguments=["--params-file", LaunchConfiguration("params")],
        parameters=[clock],
        remappings=[(name, LaunchConfiguration(name)) for name in TOPICS],
        output="screen",
        emulate_tty=True,
    )
    rviz = Node(
        package="rviz2",
        executable="rviz2",
        namespace=namespace,
        arguments=["-d", [config, "/group3d.rviz"]],
        parameters=[clock],
        condition=IfCondition(LaunchConfiguration("rviz")),
    )
    return LaunchDescription([*arguments, detector, rviz])
