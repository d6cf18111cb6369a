"""The services. Those that need the pipeline wait for it without holding up the executor."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.task import Future
from std_srvs.srv import Trigger

from group3d.errors import first_line
from group3d_ros.srv import AddLabels, MapFile, Query
from group3d_ros.threads import commands

if TYPE_CHECKING:
    from group3d_ros.mapper import Mapper


async def _done(mapper: Mapper, command: commands.Command) -> str:
    executor, answer = mapper.node.executor, mapper.pipeline.send(command)
    answered = Future(executor=executor)
    answer.add_done_callback(lambda _: (answered.set_result(None), executor.wake()))
    await answered
    return answer.result()


async def _query(mapper: Mapper, request: Any, response: Any) -> str:
    near = (request.position.x, request.position.y) if request.use_position else None
    response.hits = mapper.query(request.text, near, request.limit or 10)
    if response.hits:
        return ""
    names_only = "" if mapper.pipeline.perception.encoder else "; only names are understood now"
    return f"nothing in the map answers to that{names_only}"


async def _add_labels(mapper: Mapper, request: Any, response: Any) -> str:
    if not (names := mapper.checked_labels(list(request.labels))):
        return ""
    await _done(mapper, commands.AddLabels(names))
    return await _done(mapper, commands.Search(names))  # the new masks' crops have no opinion before this


async def _save_map(mapper: Mapper, request: Any, response: Any) -> str:
    return await _done(mapper, commands.Save(mapper.storage.named(request.name)))


async def _load_map(mapper: Mapper, request: Any, response: Any) -> str:
    message = await _done(
        mapper, commands.Load(mapper.storage, mapper.storage.named(request.name), mapper.pipeline.map.config)
    )
    mapper.show_settings()
    return message


async def _reset(mapper: Mapper, request: Any, response: Any) -> str:
    return await _done(mapper, commands.Reset())


def offer(node: Node, current: Callable[[], Mapper | None]) -> None:
    group = ReentrantCallbackGroup()

    def serve(kind: Any, name: str, handler: Callable[[Mapper, Any, Any], Awaitable[str]]) -> None:
        async def answer(request: Any, response: Any) -> Any:
            if not (mapper := current()):
                return kind.Response(success=False, message="the node is not configured; configure it first")
            try:
                response.message, response.success = await handler(mapper, request, response), True
            except Exception as error:  # raised, it would end the node
                response.message = first_line(error, 600)
            return response

        node.create_service(kind, f"~/{name}", answer, callback_group=group)

    serve(Query, "query", _query)
    serve(AddLabels, "add_labels", _add_labels)
    serve(MapFile, "save_map", _save_map)
    serve(MapFile, "load_map", _load_map)
    serve(Trigger, "reset", _reset)
