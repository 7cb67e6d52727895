"""PyTorch's SGD, Adam and AdamW, with state that is saved with a module and grows with it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from everlearn.core.settings import Settings
from everlearn.core.state import pad_to
from everlearn.optim.gradients import Gradients, Losses, detached, gradients, total

# A method may have settings of its own under these names. Only these types mark the optimiser's.
_MARK = "the optimiser's"
OptimizerName = Annotated[Literal["sgd", "adam", "adamw"], _MARK]
Momentum = Annotated[float, Field(ge=0, lt=1), _MARK]
WeightDecay = Annotated[float, Field(ge=0), _MARK]

_STEPS = "steps._extra_state"


class OptimizerConfig(Settings):
    optimizer: OptimizerName = "sgd"
    """The optimiser: sgd, adam or adamw. The last two usually need a lower method.lr."""
    momentum: Momentum = 0.0
    """Momentum of sgd."""
    weight_decay: WeightDecay = 0.0
    """Weight decay: an L2 penalty under sgd and adam, and decoupled under adamw."""

    @classmethod
    def sets_optimizer(cls, key: str) -> bool:
        """False if the method has taken the name `key` for a purpose of its own."""
        return key in cls.model_fields and _MARK in cls.model_fields[key].metadata

    def for_optimizer(self, key: str) -> Any:
        """The setting's value or, if the method has taken its name, the inherited default."""
        if self.sets_optimizer(key):
            return getattr(self, key)
        bases = (base for base in type(self).__mro__ if issubclass(base, OptimizerConfig))
        return next(base.model_fields[key].default for base in bases if base.sets_optimizer(key))

    @model_validator(mode="after")
    def _momentum_needs_sgd(self) -> Self:
        name, momentum = self.for_optimizer("optimizer"), self.for_optimizer("momentum")
        chosen = momentum and momentum != type(self).model_fields["momentum"].default
        if name != "sgd" and self.sets_optimizer("momentum") and chosen:
            raise ValueError(f"method.momentum is for sgd, and the optimiser is {name}.")
        return self


class Optimizer(nn.Module):
    """A step may take any weights, in any order. Plain SGD has no state.

    Checkpoints number a weight's state by its place in `weights`, which the owner must set
    before it saves or loads. New rows of a weight start with a state of zero.
    """

    def __init__(
        self, lr: float, name: OptimizerName = "sgd", momentum: float = 0, weight_decay: float = 0
    ) -> None:
        super().__init__()
        self.lr, self.name, self.momentum, self.weight_decay = lr, name, momentum, weight_decay
        self.slots = ("mean", "square") if name != "sgd" else ("velocity",) if momentum else ()
        self.weights: list[Tensor] = []
        self.state: dict[Tensor, list[Tensor]] = {}
        self.steps: dict[Tensor, int] = {}

    @classmethod
    def from_config(cls, config: Any) -> Self:
        if not isinstance(config, OptimizerConfig):
            return cls(config.lr)
        return cls(vars(config)["lr"], *map(config.for_optimizer, OptimizerConfig.model_fields))

    @property
    def is_plain(self) -> bool:
        """Whether a step is just the gradient times the rate."""
        return not self.slots and not self.weight_decay

    def grow(self, weights: Iterable[Tensor]) -> None:
        """Set `weights`, and allocate their state now instead of at their first steps."""
        self.weights = list(weights)
        for weight in self.weights:
            self._state_of(weight)

    def follow(self, replaced: Mapping[Any, Tensor]) -> None:
        """Hand each replaced weight's state to its successor."""
        self.weights = [replaced.get(weight, weight) for weight in self.weights]
        self.state = {replaced.get(weight, weight): each for weight, each in self.state.items()}
        self.steps = {replaced.get(weight, weight): each for weight, each in self.steps.items()}

    def reset(self) -> None:
        """Forget all earlier steps."""
        self.steps.clear()
        for values in (values for state in self.state.values() for values in state):
            values.zero_()

    def minimize(self, losses: Losses, weights: Sequence[Tensor]) -> Losses:
        """One step on the sum of the losses. Returns their values."""
        self.step(weights, gradients(total(losses), weights))
        return detached(losses)

    @torch.no_grad()
    def step(self, weights: Sequence[Tensor], grads: Gradients, trial: bool = False) -> None:
        """One step along given gradients. A weight without one is not touched, nor is its state.

        A `trial` step moves the weights, and leaves the optimiser as it was.
        """
        pairs = zip(weights, grads, strict=True)
        given = {weight: grad for weight, grad in pairs if grad is not None}
        if not given:
            return
        weights, known = list(given), list(given.values())
        state: list[Any] = [
            [values.clone() if trial else values for values in slot]
            for slot in zip(*map(self._state_of, weights), strict=True)
        ]
        common: Any = {"lr": self.lr, "weight_decay": self.weight_decay, "maximize": False}
        if self.name == "sgd":
            velocities: Any = state[0] if state else [None] * len(weights)
            common |= {"momentum": self.momentum, "dampening": 0, "nesterov": False}
            sgd(weights, known, velocities, **common)
        else:
            steps = [torch.tensor(float(self.steps.get(weight, 0))) for weight in weights]
            common |= {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
            common["decoupled_weight_decay"] = self.name == "adamw"
            adam(weights, known, state[0], state[1], [], steps, **common)
        if self.slots and not trial:
            self.steps |= {weight: self.steps.get(weight, 0) + 1 for weight in weights}

    def step_on_sum(self, weights: Sequence[Tensor], *parts: Gradients) -> None:
        """One step along the sum of several losses' gradients."""
        if self.is_plain:  # steps add up, which saves a copy
            for grads in parts:
                self.step(weights, grads)
        else:
            terms = ([g for g in grads if g is not None] for grads in zip(*parts, strict=True))
            self.step(weights, [sum(each[1:], each[0]) if each else None for each in terms])

    def _state_of(self, weight: Tensor) -> list[Tensor]:
        """It follows the weight's shape, device and type."""
        if not self.slots:
            return []
        with torch.inference_mode(False):
            state = self.state.get(weight) or [torch.zeros_like(weight) for _ in self.slots]
            self.state[weight] = state = [values.to(weight) for values in state]
            for values in state:
                pad_to(values, *weight.shape)
        return state

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if not self.slots:
            return
        for place, weight in enumerate(self.weights):
            if weight in self.state:
                keys = [f"{prefix}{slot}_{place}" for slot in self.slots]
                destination.update(zip(keys, self._state_of(weight), strict=True))
        steps = [self.steps.get(weight, 0) for weight in self.weights]
        destination[prefix + _STEPS] = torch.tensor(steps, dtype=torch.int64)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        if self.slots:
            steps, errors = state_dict.pop(prefix + _STEPS, None), args[-1]
            if steps is None or steps.shape != (len(self.weights),) or (steps < 0).any():
                errors.append(f"{prefix + _STEPS} is missing or does not match the weights")
            else:
                self.state, self.steps = {}, dict(zip(self.weights, steps.tolist(), strict=True))
                errors += self._load_slots(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)  # which reports unknown keys

    def _load_slots(self, state_dict: dict[str, Tensor], prefix: str) -> list[str]:
        errors = []
        for place, weight in enumerate(self.weights):
            keys = [f"{prefix}{slot}_{place}" for slot in self.slots]
            if all(key in state_dict and state_dict[key].shape == weight.shape for key in keys):
                self.state[weight] = [state_dict.pop(key).to(weight, copy=True) for key in keys]
            elif self.steps[weight]:
                errors.append(f"{' or '.join(keys)} is missing or has the wrong shape")
        return errors
