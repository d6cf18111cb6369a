"""The lifecycle node: `python -m group3d_ros.node`."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from std_msgs.msg import Header
from tqdm import tqdm

from group3d.config import LIVE_SETTINGS, NodeConfig
from group3d.errors import Group3DError, first_line
from group3d.signals import interrupt_once, on_stop_signals
from group3d.start_up import without_collection
from group3d_ros import services
from group3d_ros.outputs.diagnostics import status_message
from group3d_ros.parameters import Parameters
from group3d_ros.status import Status

if TYPE_CHECKING:
    from group3d.models.stack import Models
    from group3d_ros.mapper import Mapper

SUCCESS, FAILURE = TransitionCallbackReturn.SUCCESS, TransitionCallbackReturn.FAILURE


def _transition(step: Callable[[Any], None]) -> Callable[[Any, Any], Any]:
    """A lifecycle callback that logs why it fails. rclpy would swallow that."""

    def callback(node: Any, state: Any) -> Any:
        try:
            step(node)
        except Exception as error:
            cause = str(error) if isinstance(error, Group3DError) else traceback.format_exc()
            node.get_logger().error(f"{step.__name__.removeprefix('on_')} failed: {cause}")
            return FAILURE
        return SUCCESS

    return callback


class Group3DNode(LifecycleNode):  # type: ignore[misc]
    """Configuring loads the map, and the models unless `models` are given. Activating subscribes to the camera."""

    def __init__(self, models: Models | None = None, **options: Any) -> None:
        super().__init__("group3d", automatically_declare_parameters_from_overrides=True, **options)
        self._given_models = models
        self._mapper: Mapper | None = None
        self._status = Status(self.get_logger().warning, self.get_logger().info)
        self._settings = Parameters(self)
        self.add_on_set_parameters_callback(self._on_set_parameters)
        services.offer(self, lambda: self._mapper)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        wall = Clock(clock_type=ClockType.STEADY_TIME)  # goes on while simulated time stands still
        self.create_timer(0.25, lambda: self._mapper and self._mapper.watch(), clock=wall)
        self.create_timer(1.0, self._report, clock=wall)

    @_transition
    def on_configure(self) -> None:
        self.get_logger().info("loading the models; the first run downloads them")
        with without_collection():
            from group3d_ros.mapper import Mapper

            self._mapper = Mapper(self, self._settings, self._status, self._given_models)

    @_transition
    def on_activate(self) -> None:
        assert self._mapper
        self._mapper.activate()
        self.get_logger().info("mapping")

    @_transition
    def on_deactivate(self) -> None:
        assert self._mapper
        self._mapper.deactivate()

    @_transition
    def on_cleanup(self) -> None:
        self.release(wait=True)
        self._settings.show(self._settings.read())
        gc.collect()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()

    on_shutdown = on_error = on_cleanup

    def release(self, wait: bool) -> bool:
        """Undo activation and configuration, and say whether the map is safe. Without `wait`, a busy model is left."""
        saved = self._mapper.close(wait) if self._mapper else True
        self._mapper = None
        return saved

    def _on_set_parameters(self, changes: list[Parameter]) -> SetParametersResult:
        if self._settings.showing:
            return SetParametersResult(successful=True)
        ours = {change.name: change.value for change in changes if change.name in NodeConfig.model_fields}
        if self._mapper and (fixed := sorted(ours.keys() - LIVE_SETTINGS)):
            return SetParametersResult(successful=False, reason=f"{fixed[0]} is read on configure; clean up first")
        try:
            config = self._settings.read(**ours)
            if self._mapper and ours:
                self._mapper.configure(config, {name: getattr(config, name) for name in ours})
        except Group3DError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self._settings.chosen |= ours
        return SetParametersResult(successful=True)

    def _report(self) -> None:
        if self._mapper and self._mapper.active:
            status = status_message(self.get_fully_qualified_name(), self._status.report(self._mapper.gauges()))
            header = Header(stamp=self.get_clock().now().to_msg())
            self._diagnostics.publish(DiagnosticArray(header=header, status=[status]))


def main(models: Models | None = None) -> None:
    on_stop_signals(interrupt_once)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which os._exit would leak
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
    on_stop_signals(signal.SIG_IGN)
    if node:
        code = code if node.release(wait=False) else 1
        node.destroy_node()
    rclpy.try_shutdown()
    with contextlib.suppress(OSError):  # the terminal may be gone
        sys.stdout.flush()
    os._exit(code)  # Python's own exit would wait for a model call, or abort inside it


if __name__ == "__main__":
    main()
