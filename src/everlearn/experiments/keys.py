"""Groups of dotted keys. Reports need these without the seconds that torch takes to load."""

# These say where and how a run executes, not what it computes, so they may change on a resume.
EXECUTION_KEYS = (
    "run.device",
    "run.engine",
    "run.deterministic",
    "run.threads",
    "run.checkpoint_seconds",
    "run.tensorboard",
)
