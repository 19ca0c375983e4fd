"""Changes to an exported graph that keep its result, and suit ONNX Runtime's CPU kernels."""

import numpy as np
import onnx
from onnx.helper import make_node
from onnxscript.optimizer import remove_unused_nodes


def resize_channels_last(model: onnx.ModelProto) -> None:
    """Enlarging by a factor that is not whole is three times faster with the channels last."""
    graph, nodes = model.graph, []
    shapes = {
        info.name: [side.dim_value for side in info.type.tensor_type.shape.dim]
        for info in graph.value_info
    }
    for node in graph.node:
        if node.op_type != "Resize" or not _suits(shapes[node.input[0]], shapes[node.output[0]]):
            nodes.append(node)
            continue
        source, target = node.input[0], node.output[0]
        sizes = np.array(shapes[target], np.int64)[[0, 2, 3, 1]]
        graph.initializer.append(onnx.numpy_helper.from_array(sizes, f"{target}_sizes"))
        node.input[:] = f"{target}_small", "", "", f"{target}_sizes"
        node.output[:] = [f"{target}_large"]
        nodes += [
            make_node("Transpose", [source], node.input[:1], perm=[0, 2, 3, 1]),
            node,
            make_node("Transpose", node.output, [target], perm=[0, 3, 1, 2]),
        ]
    del graph.node[:]
    graph.node.extend(nodes)
    remove_unused_nodes(model)


def _suits(before: list[int], after: list[int]) -> bool:
    return before[1] >= 16 and after[3] > before[3] and after[3] % before[3] > 0
