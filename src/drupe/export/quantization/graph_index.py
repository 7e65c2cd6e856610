"""Queries on the structure of an ONNX graph, independent of the order of its nodes."""

from collections.abc import Iterable

from onnx import GraphProto, NodeProto


class GraphIndex:
    """Looks up nodes and initializers by tensor name. It does not follow later additions to the graph."""

    def __init__(self, graph: GraphProto) -> None:
        self.producer_by_output = {output: node for node in graph.node for output in node.output}
        self.initializer_by_name = {initializer.name: initializer for initializer in graph.initializer}

    def match_producers(self, tensor_name: str, *op_types: str) -> list[NodeProto] | None:
        """Follow first inputs upstream from a tensor, and return the nodes if their types are `op_types` in turn."""
        nodes = []
        for op_type in op_types:
            node = self.producer_by_output.get(tensor_name)
            if node is None or node.op_type != op_type:
                return None
            nodes.append(node)
            tensor_name = node.input[0]
        return nodes

    def find_upstream_tensors(self, tensor_names: Iterable[str]) -> set[str]:
        """Return `tensor_names` and the names of all tensors that they depend on."""
        visited_names: set[str] = set()
        pending_names = list(tensor_names)
        while pending_names:
            if (name := pending_names.pop()) not in visited_names:
                visited_names.add(name)
                if name in self.producer_by_output:
                    pending_names.extend(self.producer_by_output[name].input)
        return visited_names


def remove_unused_nodes(graph: GraphProto) -> None:
    """Remove the nodes and initializers that no output depends on, in place."""
    used_tensors = GraphIndex(graph).find_upstream_tensors(output.name for output in graph.output)
    for node in [node for node in graph.node if used_tensors.isdisjoint(node.output)]:
        graph.node.remove(node)
    for initializer in [initializer for initializer in graph.initializer if initializer.name not in used_tensors]:
        graph.initializer.remove(initializer)
    del graph.value_info[:]
