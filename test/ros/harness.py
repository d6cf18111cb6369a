"""The node as a process, over real DDS on loopback."""

import contextlib
import sys
import uuid
from pathlib import Path

from group3d_ros.demo import running
from group3d_ros.player import Player, scene_object

PATIENCE_S = 120


@contextlib.contextmanager
def live(*parameters, delay_s=0, qos=10, remaps=(), log=None, exit_code=0, **options):
    namespace = f"/n{uuid.uuid4().hex}"
    arguments = [word for parameter in ("update_period_s:=0.1", *parameters) for word in ("-p", parameter)]
    arguments += [word for remap in remaps for word in ("-r", remap)]
    script = str(Path(__file__).with_name("paint_node.py"))
    player = Player(qos, namespace=namespace, **options)
    command = sys.executable, script, str(delay_s), "--ros-args", "-r", f"__ns:={namespace}", *arguments
    with running(*command, stderr=log) as node:
        if "autostart:=false" not in parameters:
            player.spin_until(lambda: player.connected() or node.poll() is not None, PATIENCE_S)
            assert player.connected()
        player.process = node
        yield player
    player.destroy_node()
    assert node.returncode == exit_code


def call(player, kind, name, /, **request):
    client = player.create_client(kind, f"group3d/{name}")
    assert client.wait_for_service(PATIENCE_S)
    future = client.call_async(kind.Request(**request))
    assert player.spin_until(future.done, PATIENCE_S)
    return future.result()


def settled(player):
    assert player.spin_until(player.caught_up(), PATIENCE_S)
    return [scene_object(message) for message in player.map.objects]


def play(player, recording):
    for view, _ in recording:
        player.play(view, 0.05)
    return settled(player)
