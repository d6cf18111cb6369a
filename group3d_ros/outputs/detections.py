"""The map as vision_msgs, which only a full ROS 2 installation has."""

from __future__ import annotations

from collections.abc import Iterable

from geometry_msgs.msg import PoseWithCovariance
from std_msgs.msg import Header
from vision_msgs.msg import BoundingBox3D, Detection3D, Detection3DArray, ObjectHypothesis, ObjectHypothesisWithPose

from group3d_ros.msg import Object

TYPE = Detection3DArray


def _detection(item: Object, header: Header) -> Detection3D:
    pose = PoseWithCovariance(pose=item.pose)
    results = [
        ObjectHypothesisWithPose(hypothesis=ObjectHypothesis(class_id=label, score=score), pose=pose)
        for label, score in zip(item.labels, item.label_scores, strict=True)
    ]
    return Detection3D(
        header=header, id=str(item.id), results=results, bbox=BoundingBox3D(center=item.pose, size=item.size)
    )


def message(objects: Iterable[Object], header: Header) -> Detection3DArray:
    return Detection3DArray(header=header, detections=[_detection(item, header) for item in objects])
