import pytest


@pytest.fixture(scope="session", autouse=True)
def ros():
    import rclpy

    from group3d_ros.demo import keep_dds_private

    keep_dds_private()
    rclpy.init(args=[])
    yield
    rclpy.try_shutdown()
