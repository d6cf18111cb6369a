"""The lifecycle node: `python -m group3d_ros.node`."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import traceback
from typing import TYPE_CHECKING, Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from group3d.config import NodeConfig
from group3d.errors import Group3DError, first_line
from group3d_ros import parameters
from group3d_ros.srv import AddLabels
from group3d_ros.status import Status

if TYPE_CHECKING:
    from group3d.models.stack import Models
    from group3d_ros.inputs import Inputs
    from group3d_ros.outputs import Outputs
    from group3d_ros.workers import Snapshot, Workers

SUCCESS, FAILURE = TransitionCallbackReturn.SUCCESS, TransitionCallbackReturn.FAILURE
_UNCONFIGURED = "the node is not configured; configure it first"


class Group3DNode(LifecycleNode):  # type: ignore[misc]
    """Configuring loads the models, unless `models` are given. Activating subscribes to the camera."""

    def __init__(self, models: Models | None = None, **options: Any) -> None:
        super().__init__("group3d", **options)
        self._given_models = models
        self._workers: Workers | None = None
        self._inputs: Inputs | None = None
        self._outputs: Outputs | None = None
        self._status = Status(self.get_logger().warning)
        parameters.declare(self)
        self.add_on_set_parameters_callback(self._on_set_parameters)
        self.create_service(Trigger, "~/reset", self._on_reset)
        self.create_service(AddLabels, "~/add_labels", self._on_add_labels)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        wall = Clock(clock_type=ClockType.STEADY_TIME)  # goes on while simulated time stands still
        self.create_timer(0.25, lambda: self._inputs and self._inputs.watch(), clock=wall)
        self.create_timer(1.0, self._report, clock=wall)

    def on_configure(self, state: Any) -> Any:
        try:
            self._config = parameters.read(self)
            self.get_logger().info("loading the models; the first run downloads them")
            from group3d.models.stack import load_models
            from group3d_ros.outputs import Outputs
            from group3d_ros.workers import Workers

            models = self._given_models or load_models(self._config)
            self._outputs = Outputs(self)
            self._workers = Workers(self._config, models, self._status, self._publish, self._reopen)
        except Exception as error:  # rclpy would swallow it
            self.get_logger().error(str(error) if isinstance(error, Group3DError) else traceback.format_exc())
            self.on_cleanup(state)
            return FAILURE
        return SUCCESS

    def on_activate(self, state: Any) -> Any:
        from group3d_ros.inputs import Inputs

        assert self._workers
        self._inputs = Inputs(self, self._config, self._status, self._workers.submit)
        self._workers.republish()
        self.get_logger().info("mapping")
        return SUCCESS

    def on_deactivate(self, state: Any) -> Any:
        if self._inputs:
            self._inputs.close()
        self._inputs = None
        return SUCCESS

    def on_cleanup(self, state: Any) -> Any:
        self.release(wait=True)
        return SUCCESS

    on_shutdown = on_error = on_cleanup

    def release(self, wait: bool) -> None:
        """Undo activation and configuration. Without `wait`, a model that is busy is left to itself."""
        self.on_deactivate(None)
        if self._workers:
            self._workers.stop(wait)
        if self._outputs:
            self._outputs.close()
        self._workers = self._outputs = None

    def _publish(self, snapshot: Snapshot) -> None:
        if self._inputs and self._outputs:  # only while active
            self._outputs.publish(snapshot)

    def _reopen(self) -> None:
        if inputs := self._inputs:
            inputs.gate.reopen()

    def _on_set_parameters(self, changes: list[Parameter]) -> SetParametersResult:
        ours = {change.name: change.value for change in changes if change.name in NodeConfig.model_fields}
        if ours and self._workers:
            return SetParametersResult(successful=False, reason="settings are read on configure; clean up first")
        try:
            parameters.read(self, **ours)
        except Group3DError as error:
            return SetParametersResult(successful=not ours, reason=str(error))
        return SetParametersResult(successful=True)

    def _on_reset(self, request: Any, response: Any) -> Any:
        if not self._workers:
            return Trigger.Response(success=False, message=_UNCONFIGURED)
        self._workers.reset()
        self._reopen()
        return Trigger.Response(success=True, message="the map is empty")

    def _on_add_labels(self, request: Any, response: Any) -> Any:
        if not self._workers:
            return AddLabels.Response(success=False, message=_UNCONFIGURED)
        try:
            self._workers.add_labels(list(request.labels))
        except Group3DError as error:
            return AddLabels.Response(success=False, message=str(error))
        return AddLabels.Response(success=True)

    def _report(self) -> None:
        if self._workers and self._inputs:
            gauges = {"backlog": self._workers.backlog, "objects": len(self._workers.snapshot.objects)}
            status = self._status.message(self.get_fully_qualified_name(), gauges)
            self._diagnostics.publish(
                DiagnosticArray(header=Header(stamp=self.get_clock().now().to_msg()), status=[status])
            )


def _interrupt(number: int, frame: object) -> None:
    """Ctrl-C under `ros2 launch` arrives twice, and the second must not break into the clean-up."""
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt


def main(models: Models | None = None) -> None:
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, _interrupt)
    node, code = None, 0
    with contextlib.suppress(KeyboardInterrupt):
        try:
            rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        except RuntimeError as error:
            sys.exit(f"error: {first_line(error)}; check the arguments and the parameter file")
        node = Group3DNode(models)
        if node.get_parameter("autostart").value is False or (
            node.trigger_configure() == SUCCESS and node.trigger_activate() == SUCCESS
        ):
            rclpy.spin(node)
        code = 1
    if node:
        node.release(wait=False)
        node.destroy_node()
    rclpy.try_shutdown()
    sys.stdout.flush()
    os._exit(code)  # Python's own exit would wait for a model call, or abort inside it


if __name__ == "__main__":
    main()
