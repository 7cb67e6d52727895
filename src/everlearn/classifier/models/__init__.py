"""The kinds of model behind a classifier. A model never changes: a change makes a new one."""
