"""A teacher whose weights are a moving average of its student's."""

import torch
from torch import Tensor, nn
from torch.func import functional_call

from everlearn.core.state import append
from everlearn.optim.gradients import trainable


class MeanTeacher(nn.Module):
    """Holds only the weights that train. It borrows the student's layers to run them."""

    def __init__(self, rate: float, start: float = 1.0) -> None:
        super().__init__()
        self.rate, self.start = rate, start

    def grow(self, student: nn.Module) -> None:
        """Copy the weights, and the rows of weights, that the student has gained, times `start`."""
        for index, weight in enumerate(trainable(student)):
            name = f"weight_{index}"
            if hasattr(self, name):
                own = self.get_buffer(name)
                append(own, self.start * weight.detach()[len(own) :])
            else:
                self.register_buffer(name, self.start * weight.detach())

    @torch.no_grad()
    def follow(self, student: nn.Module) -> None:
        for own, weight in zip(self.buffers(), trainable(student), strict=True):
            own.lerp_(weight, self.rate)

    def forward(self, student: nn.Module, images: object, student_share: float = 0.0) -> Tensor:
        """The output with the teacher's weights, or a blend. The student's state stays as it is."""
        state = {name: buffer.clone() for name, buffer in student.named_buffers()}
        weights = [named for named in student.named_parameters() if named[1].requires_grad]
        for own, (name, weight) in zip(self.buffers(), weights, strict=True):
            state[name] = own.lerp(weight.detach(), student_share) if student_share else own
        return functional_call(student, state, (images,))
