"""The lifecycle node: `python -m group3d_ros.node`."""

from __future__ import annotations

import contextlib
import gc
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

from group3d.config import LIVE_SETTINGS, NodeConfig
from group3d.errors import Group3DError, first_line
from group3d_ros import parameters, services
from group3d_ros.status import Status

if TYPE_CHECKING:
    from group3d.models.stack import Models
    from group3d_ros.session import Session

SUCCESS, FAILURE = TransitionCallbackReturn.SUCCESS, TransitionCallbackReturn.FAILURE


class Group3DNode(LifecycleNode):  # type: ignore[misc]
    """Configuring loads the map, and the models unless `models` are given. Activating subscribes to the camera."""

    def __init__(self, models: Models | None = None, **options: Any) -> None:
        super().__init__("group3d", **options)
        self._given_models = models
        self._session: Session | None = None
        self._status = Status(self.get_logger().warning)
        parameters.declare(self)
        self.add_on_set_parameters_callback(self._on_set_parameters)
        services.offer(self, lambda: self._session)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        wall = Clock(clock_type=ClockType.STEADY_TIME)  # goes on while simulated time stands still
        self.create_timer(0.25, lambda: self._session and self._session.watch(), clock=wall)
        self.create_timer(1.0, self._report, clock=wall)

    def on_configure(self, state: Any) -> Any:
        try:
            self.get_logger().info("loading the models; the first run downloads them")
            from group3d_ros.session import Session

            self._session = Session(self, parameters.read(self), self._status, self._given_models)
        except Exception as error:  # rclpy would swallow it
            self.get_logger().error(str(error) if isinstance(error, Group3DError) else traceback.format_exc())
            return FAILURE
        return SUCCESS

    def on_activate(self, state: Any) -> Any:
        assert self._session
        self._session.activate()
        self.get_logger().info("mapping")
        return SUCCESS

    def on_deactivate(self, state: Any) -> Any:
        assert self._session
        self._session.deactivate()
        return SUCCESS

    def on_cleanup(self, state: Any) -> Any:
        self.release(wait=True)
        gc.collect()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()
        return SUCCESS

    on_shutdown = on_error = on_cleanup

    def release(self, wait: bool) -> None:
        """Undo activation and configuration, and save the map. Without `wait`, a busy model is left to itself."""
        if self._session:
            self._session.close(wait)
        self._session = None

    def _on_set_parameters(self, changes: list[Parameter]) -> SetParametersResult:
        ours = {change.name: change.value for change in changes if change.name in NodeConfig.model_fields}
        if self._session and (fixed := sorted(ours.keys() - LIVE_SETTINGS)):
            return SetParametersResult(successful=False, reason=f"{fixed[0]} is read on configure; clean up first")
        try:
            config = parameters.read(self, **ours)
            if self._session and ours:
                self._session.configure(config, {name: getattr(config, name) for name in ours})
        except Group3DError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _report(self) -> None:
        if self._session and self._session.active:
            status = self._status.message(self.get_fully_qualified_name(), self._session.gauges())
            header = Header(stamp=self.get_clock().now().to_msg())
            self._diagnostics.publish(DiagnosticArray(header=header, status=[status]))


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
            node = Group3DNode(models)
        except Group3DError as error:
            sys.exit(f"error: {error}")
        except RuntimeError as error:
            sys.exit(f"error: {first_line(error)}; check the arguments and the parameter file")
        if node.get_parameter("autostart").value is False or (
            node.trigger_configure() == SUCCESS and node.trigger_activate() == SUCCESS
        ):
            try:
                rclpy.spin(node)
            except Exception:  # a fault must not cost the map its last save
                traceback.print_exc()
        code = 1
    if node:
        node.release(wait=False)
        node.destroy_node()
    rclpy.try_shutdown()
    sys.stdout.flush()
    os._exit(code)  # Python's own exit would wait for a model call, or abort inside it


if __name__ == "__main__":
    main()
