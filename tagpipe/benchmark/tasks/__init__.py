"""The three tasks on which embeddings are judged."""

from tagpipe.benchmark.tasks.clusters import ClusterTask
from tagpipe.benchmark.tasks.links import LinkTask
from tagpipe.benchmark.tasks.nodes import NodeTask
from tagpipe.benchmark.tasks.task import Task

TASKS: dict[str, type[Task]] = {"nodes": NodeTask, "links": LinkTask, "clusters": ClusterTask}

__all__ = ["TASKS", "ClusterTask", "LinkTask", "NodeTask", "Task"]
