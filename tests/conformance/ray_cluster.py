"""A Ray cluster of two nodes, with one CPU each, that talks to nothing but loopback."""

import secrets
import sys
import tempfile

import pytest

FAR = {"resources": {"far": 1}}
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",
    # On any system, this makes Ray use loopback rather than probe the route to a public address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_open_telemetry": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_niceness": "0",  # Otherwise actors starve on a busy machine.
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
}


class Cluster:
    def __init__(self, ray):
        from ray.cluster_utils import Cluster

        self.ray, self.nodes = ray, Cluster()
        self.far = None

    def add(self, **options):
        return self.nodes.add_node(node_ip_address="127.0.0.1", include_dashboard=False, **options)

    def restore(self):
        self.far = self.far or self.add(**FAR)

    def remove_far_node(self):
        far, self.far = self.far, None
        self.nodes.remove_node(far, allow_graceful=False)


@pytest.fixture(scope="session")
def ray_on_loopback():
    # pytest's own folders have names too long for a socket.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        own = {"RAY_TMPDIR": folder, "RAY_AUTH_TOKEN": secrets.token_hex()}
        for name, value in (ENVIRONMENT | own).items():
            patch.setenv(name, value)
        assert "ray" not in sys.modules, "Ray reads its environment when it is imported"
        ray = pytest.importorskip("ray")
        # Even with the dashboard and usage reports off, that server asks the clouds' metadata
        # addresses where it is. So does the detection of TPUs.
        patch.setattr("ray._private.services.start_api_server", lambda *_, **__: ("", None))
        patch.setattr("ray._private.accelerators.get_all_accelerator_resource_names", set)
        yield ray


@pytest.fixture(scope="module")
def running_cluster(ray_on_loopback):
    ray, cluster = ray_on_loopback, Cluster(ray_on_loopback)
    try:
        cluster.add(no_monitor=True, include_log_monitor=False)
        ray.init(cluster.nodes.address, _node_ip_address="127.0.0.1", log_to_driver=False)
        yield cluster
    finally:
        ray.shutdown()
        cluster.nodes.shutdown()


@pytest.fixture
def cluster(running_cluster):
    running_cluster.restore()
    return running_cluster
