from everlearn.methods.finetune import Finetune
from everlearn.methods.registry import register


@register("joint")
class Joint(Finetune):
    """One pass over all tasks shuffled together, so that there is nothing to forget."""

    shuffles_tasks = True
