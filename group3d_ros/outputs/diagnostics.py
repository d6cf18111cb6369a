"""The node's status as `/diagnostics`."""

from __future__ import annotations

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from group3d_ros.status import Report


def status_message(name: str, report: Report) -> DiagnosticStatus:
    return DiagnosticStatus(
        name=name,
        level=DiagnosticStatus.WARN if report.problems else DiagnosticStatus.OK,
        message=" | ".join([*(report.problems or ["mapping"]), *report.notes]),
        values=[KeyValue(key=key, value=str(round(value, 3))) for key, value in report.values.items()],
    )
