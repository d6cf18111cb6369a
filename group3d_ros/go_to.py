"""An example client: `python -m group3d_ros.go_to table` sends the robot there with Nav2."""

from __future__ import annotations

import sys
from typing import Any

import rclpy
from action_msgs.msg import GoalStatus
from nav2_msgs.action import NavigateToPose
from rclpy.action import ActionClient
from rclpy.signals import SignalHandlerOptions
from rclpy.utilities import remove_ros_args

from group3d_ros.srv import Query


def main() -> None:
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node, text = rclpy.create_node("go_to"), " ".join(remove_ros_args()[1:])
    finder = node.create_client(Query, "group3d/query")
    navigator = ActionClient(node, NavigateToPose, "navigate_to_pose")
    if not (finder.wait_for_service(10) and navigator.wait_for_server(10)):
        sys.exit("error: group3d/query or navigate_to_pose does not answer; start Group3D and Nav2")

    def wait(future: Any) -> Any:
        while not future.done():
            rclpy.spin_once(node, timeout_sec=0.1)
        return future.result()

    answer = wait(finder.call_async(Query.Request(text=text)))
    if not (hit := next((hit for hit in answer.hits if hit.reachable), None)):
        sys.exit(f"error: {answer.message or 'there is no free place near it'}")
    print(f"Going to {hit.object.label} {hit.object.id}")
    if not (goal := wait(navigator.send_goal_async(NavigateToPose.Goal(pose=hit.approach)))).accepted:
        sys.exit("error: Nav2 refused the goal")
    try:
        arrived = wait(goal.get_result_async()).status == GoalStatus.STATUS_SUCCEEDED
    except KeyboardInterrupt:  # the robot must not drive on
        wait(goal.cancel_goal_async())
        arrived = False
    sys.exit(0 if arrived else "error: the robot did not arrive")


if __name__ == "__main__":
    main()
