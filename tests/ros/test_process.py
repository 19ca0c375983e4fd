def test_a_node_does_not_take_each_clouds_memory_from_the_kernel_anew(probe, tmp_path):
    (script := tmp_path / "clouds.py").write_text("""
import resource
import numpy as np
from analog_depth_ros.recordings.encode import CLOUD, Messages
from analog_depth_ros.ros.base import ConfiguredNode
from analog_depth_ros.ros.messages import make
from analog_depth_ros.ros.process import run_node

class Clouds(ConfiguredNode):
    def work(self):
        publisher, faults = self.publisher(CLOUD, "points"), []
        for _ in range(20):
            publisher.publish(Messages(make, 0, "").cloud(np.ones((378, 504, 4), np.float32)))
            faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
        print(f"{np.median(np.diff(faults)):.0f} page faults", flush=True)
        super().work()

run_node(lambda: Clouds("clouds"))
""")
    probe.start("clouds", script=script)
    probe.until(lambda: "page faults" in probe.log)
    assert int(probe.log.partition(" page faults")[0].split()[-1]) < 100  # a cloud has 744 pages
