"""The objects' points as a cloud, by sensor_msgs_py, which only a full ROS 2 installation has."""

from __future__ import annotations

import numpy as np
from sensor_msgs.msg import PointCloud2, PointField
from sensor_msgs_py import point_cloud2
from std_msgs.msg import Header

from group3d.output.results import group_color
from group3d.snapshot import Snapshot

TYPE = PointCloud2
_KINDS = dict.fromkeys(("x", "y", "z", "rgb"), PointField.FLOAT32) | {"id": PointField.UINT32}
_FIELDS = [PointField(name=name, offset=4 * i, datatype=kind, count=1) for i, (name, kind) in enumerate(_KINDS.items())]


def message(snapshot: Snapshot, header: Header) -> PointCloud2:
    """Each object has a colour of its own, packed into a float as PCL and RViz expect."""
    parts = [np.zeros((0, 3)), *(place.points_m for place in snapshot.geometry.values())]
    ids, counts = list(snapshot.geometry), [len(part) for part in parts[1:]]
    colors = np.reshape([group_color(str(each)) for each in ids], (-1, 3))
    points = np.zeros(sum(counts), point_cloud2.dtype_from_fields(_FIELDS))
    points["x"], points["y"], points["z"] = np.concatenate(parts).T
    points["rgb"] = ((255 * colors).round() @ (1 << 16, 1 << 8, 1)).astype(np.uint32).view(np.float32).repeat(counts)
    points["id"] = np.repeat(ids, counts)
    return point_cloud2.create_cloud(header, _FIELDS, points)
